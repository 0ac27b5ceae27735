package gpu

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strconv"
)

// maxAncestors bounds the walk up a process tree that changes meanwhile.
const maxAncestors = 64

// pidSpace tells the processes whose PIDs mean the same from those in other containers.
func pidSpace() string {
	space, _ := os.Readlink("/proc/self/ns/pid")
	return space
}

// ownedBytes sums the memory of the holders' child processes, by holder's PID. It returns
// nil if that cannot be told: in a container the driver lists the host's PIDs, or none.
func ownedBytes(holders []entry, s sensors) map[int]int64 {
	space := pidSpace()
	if len(holders) == 0 || slices.ContainsFunc(holders, func(e entry) bool { return e.PIDSpace != space }) {
		return nil
	}
	owned := map[int]int64{}
	for pid, used := range s.processes() {
		for range maxAncestors {
			pid = parent(pid)
			if pid == 0 {
				break
			}
			if slices.ContainsFunc(holders, func(e entry) bool { return e.PID == pid }) {
				owned[pid] += used
				break
			}
		}
	}
	if len(owned) == 0 {
		return nil
	}
	return owned
}

// parent returns 0 for a process that has none, or is not there.
func parent(pid int) int {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:]) // The name before them may hold anything.
	if len(fields) < 2 {
		return 0
	}
	ppid, _ := strconv.Atoi(string(fields[1]))
	return ppid
}
