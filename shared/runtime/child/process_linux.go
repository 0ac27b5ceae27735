package child

import (
	"bytes"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// hostAttributes also has the kernel kill the host with the thread that started
// it, which holds even if the guard is killed together with this process.
func hostAttributes(group int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: group, Pdeathsig: syscall.SIGKILL}
}

// groupRuns reports whether a group has more than zombies, which stay for good in a container with no init.
func groupRuns(group int) bool {
	// Positions in /proc/PID/stat, after the command's name.
	const stateAt, groupAt, threadsAt = 0, 2, 17
	paths, _ := filepath.Glob("/proc/[0-9]*/stat")
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:]))
		// A process shows as a zombie once its first thread has ended.
		if len(fields) > threadsAt && fields[groupAt] == strconv.Itoa(group) && (fields[stateAt] != "Z" || fields[threadsAt] != "1") {
			return true
		}
	}
	return false
}
