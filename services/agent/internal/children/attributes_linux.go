package children

import "syscall"

// attributes keep a terminal's Ctrl-C from a replica, which must drain when the agent says so, and have it drain if the agent is killed.
func attributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGTERM}
}
