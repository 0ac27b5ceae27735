//go:build !linux

package peer

import (
	"context"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

// lsof is where macOS has it. PATH is not searched, since others may be able to write to its folders.
const lsof = "/usr/sbin/lsof"

// socketUser knows only the sockets of this process's own user, since lsof may look into no other's processes.
func socketUser(local, remote netip.AddrPort) (int, error) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	uid := os.Geteuid()
	names, err := exec.CommandContext(ctx, lsof, "-nPw", "-Fn", "-a", "-u", strconv.Itoa(uid), "-iTCP:"+strconv.Itoa(int(local.Port()))).Output()
	if slices.Contains(strings.Split(string(names), "\n"), fmt.Sprintf("n%v->%v", local, remote)) {
		return uid, nil
	}
	if err != nil {
		return 0, fmt.Errorf("%w (%s: %w)", errNoSocket, lsof, err)
	}
	return 0, errNoSocket
}
