package python

import "syscall"

// hostAttributes also has the kernel kill the host with the thread that started
// it, which holds even if the guard is killed together with this process.
func hostAttributes(group int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: group, Pdeathsig: syscall.SIGKILL}
}
