//go:build !linux

package python

import "syscall"

// hostAttributes leaves it to the guard alone to end an orphaned host.
func hostAttributes(group int) *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pgid: group}
}

// groupRuns takes every member of a group to be running, since init collects those that have ended.
func groupRuns(int) bool { return true }
