//go:build !linux

package children

import "syscall"

// attributes keep a terminal's Ctrl-C from a replica, which must drain in its turn.
func attributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }
