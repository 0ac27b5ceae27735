//go:build !linux

package children

import "syscall"

// attributes keep a terminal's Ctrl-C from a replica, which must drain when the agent says so.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
