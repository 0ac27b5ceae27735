package engine

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"net/netip"
	"os"
	"strings"
)

// exposedAt returns an address other than loopback on which a port listens, or "". Only Linux tells.
func exposedAt(port int) string {
	if port == 0 {
		return ""
	}
	for _, name := range []string{"/proc/net/tcp", "/proc/net/tcp6"} {
		table, _ := os.ReadFile(name)
		if where := exposedIn(string(table), port); where != "" {
			return where
		}
	}
	return ""
}

// exposedIn reads one of the kernel's tables of sockets.
func exposedIn(table string, port int) string {
	const localAt, stateAt, listening = 1, 3, "0A"
	suffix := fmt.Sprintf(":%04X", port)
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) <= stateAt || fields[stateAt] != listening || !strings.HasSuffix(fields[localAt], suffix) {
			continue
		}
		words, _ := hex.DecodeString(strings.TrimSuffix(fields[localAt], suffix))
		var ordered []byte
		for ; len(words) >= 4; words = words[4:] {
			ordered = binary.NativeEndian.AppendUint32(ordered, binary.BigEndian.Uint32(words))
		}
		if address, ok := netip.AddrFromSlice(ordered); ok && !address.Unmap().IsLoopback() {
			return netip.AddrPortFrom(address, uint16(port)).String()
		}
	}
	return ""
}
