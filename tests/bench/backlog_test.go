//go:build bench

package bench

import (
	"context"
	"fmt"
	"net/url"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	backlogRow   = "backlog"
	shortBacklog = 100
	pageSize     = 50
	// statusCalls is also enough to bring the gateway's heap to its working size before memory is read.
	statusCalls = 2000
	leastPages  = 200

	blockedPython = `import threading


class Model:
    def predict(self, inputs):
        threading.Event().wait()
`
)

// backlog is a mesh of separate processes whose only replica is busy for good.
type backlog struct {
	t                *testing.T
	mesh             *mesh.Mesh
	gateway, replica *mesh.Process
	queued           []string
}

// reading is a line of the table.
type reading struct {
	name, format string
	value        float64
}

func TestBacklog(t *testing.T) {
	s := readSettings(t)
	if !s.rows.MatchString(backlogRow) {
		t.Skipf("BENCH_ROWS=%s leaves out the %s", s.rows, backlogRow)
	}
	require.Greater(t, s.backlog, shortBacklog, "BENCH_BACKLOG must be longer than the short queue")
	requireDisk(t)
	b := startBacklog(t)
	b.growTo(shortBacklog)
	short := b.measure()
	b.growTo(s.backlog)
	long := b.measure()

	printRatios([]string{"Tasks queued", strconv.Itoa(shortBacklog), strconv.Itoa(s.backlog)}, short, long)
	fmt.Printf("%s. One caller.\n", describeMachine())
}

func startBacklog(t *testing.T) *backlog {
	t.Helper()
	m := mesh.New(t, "--sync", "interval") // It only makes the queue quicker to fill.
	m.Push(mesh.Folder(t, map[string]string{"blocked/model.py": blockedPython, "blocked/model.yaml": noopSignature}))
	b := &backlog{t: t, mesh: m, gateway: m.Gateway(), replica: m.Replica("model", "blocked")}
	id := mesh.Decode[taskStatus](t, m.Post("/api/models/blocked/tasks", string(noopSample(0).body))).ID
	mesh.Until(t, "the replica is busy", func() bool { return mesh.Decode[taskStatus](t, m.Get("/api/tasks/"+id)).State == "running" })
	return b
}

func (b *backlog) growTo(length int) {
	b.t.Helper()
	progress("queueing %d tasks", length)
	client := newClient(submitters)
	defer client.CloseIdleConnections()
	added := make([]string, length-len(b.queued))
	require.NoError(b.t, together(b.t.Context(), client, submitters, func(ctx context.Context, c *caller, index int) (err error) {
		for n := index; n < len(added) && err == nil; n += submitters {
			added[n], err = c.submit(ctx, b.mesh, "blocked", noopSample(n).body)
		}
		return err
	}))
	b.queued = append(b.queued, added...)
}

func (b *backlog) measure() []reading {
	b.t.Helper()
	latency := func(name string, times []time.Duration) []reading {
		return []reading{
			{name + ", p50", "%.3f ms", median(times).Seconds() * 1000},
			{name + ", p99", "%.3f ms", quantile(times, 0.99).Seconds() * 1000},
		}
	}
	readings := latency("Status", b.statusTimes())
	readings = append(readings, latency(fmt.Sprintf("A page of %d queued tasks", pageSize), b.pageTimes("queued", len(b.queued)))...)
	readings = append(readings, latency("Listing the one running task", b.pageTimes("running", 1))...)
	return append(readings, b.memory("Gateway", b.gateway), b.memory("Replica", b.replica), b.memory("Broker", b.mesh.Broker))
}

func (b *backlog) get(path string) (mesh.Answer, time.Duration) {
	start := time.Now()
	answer := b.mesh.Get(path)
	return answer, time.Since(start)
}

// statusTimes asks for tasks from all over the queue, in no order that a cache would favour.
func (b *backlog) statusTimes() (times []time.Duration) {
	b.t.Helper()
	const stride = 7919 // a prime
	for i := range statusCalls {
		id := b.queued[i*stride%len(b.queued)]
		answer, took := b.get("/api/tasks/" + id)
		require.Equal(b.t, taskStatus{ID: id, State: "queued"}, mesh.Decode[taskStatus](b.t, answer))
		times = append(times, took)
	}
	return times
}

// pageTimes reads a listing from its first page to its last, as often as it takes to time enough pages.
func (b *backlog) pageTimes(state string, want int) (times []time.Duration) {
	b.t.Helper()
	for len(times) < leastPages {
		listed := map[string]bool{}
		for cursor, more := "", true; more; more = cursor != "" {
			answer, took := b.get(fmt.Sprintf("/api/tasks?model=blocked&state=%s&limit=%d&cursor=%s", state, pageSize, url.QueryEscape(cursor)))
			page := mesh.Decode[struct {
				Tasks []taskStatus
				Next  string
			}](b.t, answer)
			for _, task := range page.Tasks {
				require.False(b.t, listed[task.ID], "task %s was listed twice", task.ID)
				listed[task.ID] = true
			}
			if len(page.Tasks) > 0 { // An empty last page would flatter the short queue.
				times = append(times, took)
			}
			cursor = page.Next
		}
		require.Equal(b.t, want, len(listed), "the number of %s tasks that were listed", state)
	}
	return times
}

func (b *backlog) memory(name string, process *mesh.Process) reading {
	b.t.Helper()
	return reading{name + ", resident memory", "%.1f MiB", residentMiB(b.t, process)}
}
