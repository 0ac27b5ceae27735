//go:build bench

package bench

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	// guardScript kills the processes on its last line of input. It is for a test that is interrupted or times out,
	// and would leave them paused for good.
	guardScript = `while read -r line; do pids=$line; done; [ -z "$pids" ] || kill -KILL $pids`
	// grace lets a server delete its shared memory.
	grace = 3 * time.Second
)

// tree is all the processes of one server. Some servers give their workers a group or session, so it goes by descent.
type tree struct {
	t     *testing.T
	pids  []int
	guard *exec.Cmd
	watch io.WriteCloser
}

// newTree adopts running processes, and ends them with the test at the latest.
func newTree(t *testing.T, roots ...int) *tree {
	t.Helper()
	r := &tree{t: t, pids: roots, guard: exec.Command("sh", "-c", guardScript)}
	r.guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	var err error
	r.watch, err = r.guard.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, r.guard.Start())
	t.Cleanup(r.stop)
	r.refresh()
	return r
}

// refresh drops the processes that have ended and adds new children. Parents stay before their children.
func (r *tree) refresh() {
	entries, err := os.ReadDir("/proc")
	require.NoError(r.t, err, "measuring a process needs Linux")
	parents := map[int]int{}
	for _, entry := range entries {
		if pid, err := strconv.Atoi(entry.Name()); err == nil {
			if s, ok := readStat(pid); ok {
				parents[pid] = s.parent
			}
		}
	}
	r.pids = slices.DeleteFunc(r.pids, func(pid int) bool { _, alive := parents[pid]; return !alive })
	for i := 0; i < len(r.pids); i++ {
		for pid, parent := range parents {
			if parent == r.pids[i] && !slices.Contains(r.pids, pid) {
				r.pids = append(r.pids, pid)
			}
		}
	}
	_, _ = fmt.Fprintln(r.watch, strings.Trim(fmt.Sprint(r.pids), "[]")) // After stop, there is nothing to guard.
}

func (r *tree) signal(signal syscall.Signal) {
	r.refresh()
	for _, pid := range r.pids {
		_ = syscall.Kill(pid, signal) // It may have ended.
	}
}

// pause keeps a server that polls from taking CPU time in another's turn.
func (r *tree) pause()  { r.signal(syscall.SIGSTOP) }
func (r *tree) resume() { r.signal(syscall.SIGCONT) }

// stop returns when every process has ended. It may be called again.
func (r *tree) stop() {
	if r.guard.ProcessState != nil {
		return
	}
	r.resume()
	roots := slices.DeleteFunc(slices.Clone(r.pids), func(pid int) bool { s, _ := readStat(pid); return s.parent != os.Getpid() })
	for _, pid := range roots {
		_ = syscall.Kill(pid, syscall.SIGTERM) // It may have ended.
	}
	asked := time.Now()
	mesh.Until(r.t, "the server's processes have ended", func() bool {
		r.refresh()
		if time.Since(asked) > grace {
			r.signal(syscall.SIGKILL)
		}
		return len(r.pids) == 0
	})
	require.NoError(r.t, r.watch.Close())
	require.NoError(r.t, r.guard.Wait())
}

// settle waits until the server is nearly idle, since its first worker may answer while the others still load.
func (r *tree) settle() {
	const window, limit = 200 * time.Millisecond, 10 * time.Second
	for began := time.Now(); time.Since(began) < limit; {
		r.refresh()
		before := r.cpuTime()
		time.Sleep(window)
		if r.cpuTime()-before < window/3 {
			return
		}
	}
}

func (r *tree) cpuTime() (total time.Duration) {
	for _, pid := range r.pids {
		s, _ := readStat(pid)
		total += s.cpu
	}
	return total
}

// memoryMiB adds up a field of smaps_rollup, such as Pss.
func (r *tree) memoryMiB(field string) (total float64) {
	r.refresh()
	for _, pid := range r.pids {
		rollup, err := os.ReadFile(fmt.Sprintf("/proc/%d/smaps_rollup", pid))
		require.NoError(r.t, err)
		total += numberIn(r.t, string(rollup), `\n`+field+`:\s*(\d+) kB`) / 1024
	}
	return total
}
