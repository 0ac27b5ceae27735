//go:build !linux

package child

import "syscall"

// hostAttributes leaves it to the guard, or to the host itself, to end an orphan.
func hostAttributes(group int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: group}
}

// groupRuns takes every member of a group to be running, since init collects those that have ended.
func groupRuns(int) bool { return true }
