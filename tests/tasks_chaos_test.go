package tests

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// taskStorm submits tasks without a pause, and keeps what it was told about them.
type taskStorm struct {
	t *testing.T
	// random is the test goroutine's own.
	random *rand.Rand
	// gateway is the mesh as it is reached now.
	gateway atomic.Pointer[mesh.Mesh]
	stop    func()

	mu       sync.Mutex // guards the rest
	ids      []string
	texts    map[string]string
	outcomes map[string]task.Status
}

func taskStormModels(t *testing.T) string {
	dir := t.TempDir()
	e := addErrand(t, dir, "errand", "batch: {max_rows: 32}")
	addErrandChain(t, dir, "chain", e, e)
	return dir
}

// startTaskStorm takes its seed from JETINFER_TEST_SEED, if that is set.
func startTaskStorm(t *testing.T, m *mesh.Mesh, size uint64) *taskStorm {
	seed, _ := strconv.ParseUint(os.Getenv("JETINFER_TEST_SEED"), 10, 64)
	s := &taskStorm{t: t, random: rand.New(rand.NewPCG(seed, 0)), texts: map[string]string{}, outcomes: map[string]task.Status{}}
	s.gateway.Store(m.For(t))
	var stopping atomic.Bool
	var callers sync.WaitGroup
	s.stop = func() { stopping.Store(true); callers.Wait() }
	t.Cleanup(s.stop)
	for caller := range size {
		callers.Go(func() {
			random := rand.New(rand.NewPCG(seed, caller+1))
			for n := 0; !stopping.Load(); n++ {
				s.submit(random, fmt.Sprintf("nap %d %d", caller, n))
			}
		})
	}
	return s
}

// submit sends one task, waits a little for it, and looks at an earlier one.
func (s *taskStorm) submit(random *rand.Rand, text string) {
	model, headers := []string{"errand", "errand", "chain"}[random.IntN(3)], []string{}
	if random.IntN(2) == 0 {
		headers = []string{wire.HeaderKey, text}
	}
	if random.IntN(100) == 0 {
		text += strings.Repeat(".", wire.MaxMessageSize)
	}
	answer := taskPost(s.gateway.Load(), model, text, headers...)
	var accepted task.Status
	if answer.Status != http.StatusAccepted || json.Unmarshal([]byte(answer.Body), &accepted) != nil {
		s.expectOutage(answer)
		return
	}
	s.mu.Lock()
	s.ids, s.texts[accepted.ID] = append(s.ids, accepted.ID), text
	earlier := s.ids[max(len(s.ids)-1-random.IntN(100), 0)]
	s.mu.Unlock()
	s.observe(accepted.ID, "500ms")
	s.observe(earlier, "0s")
}

func (s *taskStorm) expectOutage(answer mesh.Answer) {
	if answer.Status != 0 && answer.Status != http.StatusServiceUnavailable {
		s.t.Errorf("status %d: %s", answer.Status, answer.Body)
	}
	time.Sleep(20 * time.Millisecond) // Spinning would only slow the restart.
}

func (s *taskStorm) observe(id, wait string) {
	s.mu.Lock()
	before, finished := s.outcomes[id]
	s.mu.Unlock()
	answer := s.gateway.Load().Get("/api/tasks/" + id + "?wait=" + wait)
	var status task.Status
	switch {
	case answer.Status != http.StatusOK || json.Unmarshal([]byte(answer.Body), &status) != nil:
		s.expectOutage(answer)
	case finished && status != before:
		s.t.Errorf("a final state changed from %+v to %+v", before, status)
	case status.State.Final():
		s.mu.Lock()
		defer s.mu.Unlock()
		s.outcomes[id] = status
	}
}

// awaitMoment returns once a random number of further tasks has been seen to finish.
func (s *taskStorm) awaitMoment() {
	finished := func() int {
		s.mu.Lock()
		defer s.mu.Unlock()
		return len(s.outcomes)
	}
	goal := finished() + 1 + s.random.IntN(30)
	mesh.Until(s.t, "more tasks have finished", func() bool { return finished() >= goal })
}

// verify ends the storm, and requires that nothing was lost, changed or left behind.
func (s *taskStorm) verify(m *mesh.Mesh) {
	t := s.t
	s.stop()
	mesh.Until(t, "the gateway has the broker again", func() bool { return m.Get("/v2/health/ready").Status == http.StatusOK })
	repeated := 0
	for _, id := range s.ids {
		taskRequireEcho(t, m, id, s.texts[id])
		s.observe(id, "0s")
		repeated += min(s.outcomes[id].Attempts-1, 1)
	}
	t.Logf("%d tasks, of which %d were interrupted", len(s.ids), repeated)
	js := jetStreamOf(t, m)
	taskAnnouncements(t, js, "*", func(announced task.Status) bool {
		if _, accepted := s.texts[announced.ID]; accepted {
			require.Equal(t, s.outcomes[announced.ID], announced)
		}
		delete(s.texts, announced.ID)
		return len(s.texts) == 0
	})
	taskAwaitEmptyQueue(t, js, "chain")
	taskAwaitEmptyQueue(t, js, "errand")
}

func TestTasksSurviveKillsOfEveryProcess(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(taskStormModels(t))
	gateway := m.Gateway()
	replicas := []*mesh.Process{m.Replica("model", "errand"), m.Replica("model", "errand")}
	ensemble := m.Replica("ensemble", "chain")
	storm := startTaskStorm(t, m, 12)
	kills := []func(){
		m.Restart,
		func() { m.Broker.Stop(); m.Restart() },
		func() { replicas[0].Kill(); replicas[0] = m.Start("model", "errand") },
		func() { replicas[1].Kill(); replicas[1] = m.Start("model", "errand") },
		func() { ensemble.Kill(); ensemble = m.Start("ensemble", "chain") },
		func() { gateway.Kill(); gateway = m.Gateway(); storm.gateway.Store(m.For(t)) },
	}
	for range 2 {
		for _, i := range storm.random.Perm(len(kills)) {
			storm.awaitMoment()
			kills[i]()
		}
	}
	storm.verify(m)
}

func TestTasksSurviveKillsOfUp(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, taskStormModels(t))
	storm := startTaskStorm(t, m, 12)
	for range 6 {
		storm.awaitMoment()
		m.Restart()
	}
	storm.verify(m)
}

// With this many callers, writes pile up and go as atomic batches, which a kill can cut in the middle.
func TestTasksSurviveBrokerKillsInAFlood(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	m.Push(taskStormModels(t))
	m.Gateway()
	m.Replica("model", "errand")
	m.Replica("ensemble", "chain")
	storm := startTaskStorm(t, m, 128)
	for kill := range 4 {
		mesh.Until(t, "more tasks were accepted", func() bool {
			storm.mu.Lock()
			defer storm.mu.Unlock()
			return len(storm.ids) > 150*(kill+1)
		})
		m.Restart()
	}
	storm.verify(m)
}
