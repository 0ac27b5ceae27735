//go:build bench

package bench

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const sharedRun = 20 * time.Millisecond

// crowding is a flood on a sleeping model, beside a caller who sends one request at a time.
type crowding struct {
	name string
	// flood is how many requests the key shop keeps open, over so many gateways.
	flood, gateways int
	floodPriority   client.Priority
	key             string
	priority        client.Priority
}

// TestTrafficShares measures priorities and fair shares. BENCH_TIME is the length of each row, and BENCH_BACKLOG the flood of tasks.
func TestTrafficShares(t *testing.T) {
	s, dir, keys := readSettings(t), t.TempDir(), fixture.KeysFile(t, fixture.UsualKeys())
	mesh.AddSleeper(t, dir, "sleeper", sharedRun, "instances: 1")
	m := mesh.Up(t, dir, "--keys", keys, "--sync", "interval")
	second := mesh.At(t, fixture.WithUser(m.NATS, fixture.KeyOf("admin")))
	second.Gateway("--keys", keys)
	gateways := []string{m.HTTP, second.HTTP}

	alone, _ := crowding{key: "lab"}.measure(t, gateways, s.length)
	run := median(alone)
	row := func(name string, waits []time.Duration, floodRate float64) []string {
		inRuns := func(d time.Duration) string { return fmt.Sprintf("%.1f", float64(d)/float64(run)) }
		return []string{name, inRuns(median(waits)), inRuns(slices.Max(waits)), fmt.Sprintf("%.0f%%", 100*floodRate*run.Seconds())}
	}
	var rows [][]string
	for _, c := range []crowding{
		{name: "A high call beside 200 low", flood: 200, gateways: 1, floodPriority: client.Low, key: "shop", priority: client.High},
		{name: "A low call beside 64 high", flood: 64, gateways: 1, floodPriority: client.High, key: "shop", priority: client.Low},
		{name: "Another key's call beside 500", flood: 500, gateways: 1, key: "lab"},
		{name: "The same, over two gateways", flood: 500, gateways: 2, key: "lab"},
		{name: "The same key's call beside 64", flood: 64, gateways: 1, key: "shop"},
	} {
		if s.rows.MatchString(c.name) {
			progress("%s", c.name)
			waits, floodRate := c.measure(t, gateways, s.length)
			rows = append(rows, row(c.name, waits, floodRate))
			mesh.Until(t, "the flood has left", func() bool {
				queues := m.Do(http.MethodGet, "/api/queues", "", fixture.Bearer("admin")...)
				return mesh.Decode[struct{ Queues []status.Queues }](t, queues).Queues[0].InFlight == 0
			})
		}
	}
	if name := fmt.Sprintf("Another key's task behind %d", s.backlog); s.rows.MatchString(name) {
		progress("%s", name)
		rows = append(rows, append(row(name, tasksBehind(t, m.HTTP, s.backlog, s.length), 0)[:3], ""))
	}
	fmt.Printf("%s. A call of the idle model takes %s ms, which counts as one run.\n", describeMachine(), milliseconds(run))
	printTable([]string{"One request at a time", "Answered in runs, median", "Longest", "The flood's share of the model"}, rows)
}

func clientOf(url, key string) *client.Client {
	return &client.Client{URL: url, APIKey: fixture.KeyOf(key), HTTPClient: &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1024}}}
}

func seven() map[string]any { return map[string]any{"x": [][]float32{{7}}} }

// timeEach calls one at a time for so long, and checks each answer.
func timeEach(t *testing.T, length time.Duration, call func() (*client.Result, error)) (waits []time.Duration) {
	for end := time.Now().Add(length); time.Now().Before(end); {
		began := time.Now()
		result, err := call()
		waits = append(waits, time.Since(began))
		require.NoError(t, err)
		var y [][]float32
		require.NoError(t, result.Output("y", &y))
		require.Equal(t, [][]float32{{7}}, y)
	}
	return waits
}

// measure gives the lone caller's waits, and the flood's answers a second meanwhile.
func (c crowding) measure(t *testing.T, gateways []string, length time.Duration) ([]time.Duration, float64) {
	const settled = 25 // After so many answers, the flood's connections are open.
	ctx, stop := context.WithCancel(t.Context())
	var flooding sync.WaitGroup
	defer flooding.Wait()
	defer stop()
	var answers atomic.Int64
	for i := range c.flood {
		flooder := clientOf(gateways[i%c.gateways], "shop")
		flooding.Go(func() {
			defer flooder.HTTPClient.CloseIdleConnections()
			for ctx.Err() == nil {
				if _, err := flooder.Predict(ctx, "sleeper", seven(), &client.PredictOptions{Priority: c.floodPriority}); err != nil && ctx.Err() == nil {
					t.Errorf("a call of the flood failed: %v", err)
					return
				}
				answers.Add(1)
			}
		})
	}
	mesh.Until(t, "the flood is under way", func() bool { return c.flood == 0 || answers.Load() >= settled })
	lone, began, before := clientOf(gateways[0], c.key), time.Now(), answers.Load()
	waits := timeEach(t, length, func() (*client.Result, error) {
		return lone.Predict(ctx, "sleeper", seven(), &client.PredictOptions{Priority: c.priority})
	})
	return waits, float64(answers.Load()-before) / time.Since(began).Seconds()
}

// tasksBehind times one key's tasks, from the submission to the result, behind a backlog of another's.
func tasksBehind(t *testing.T, gateway string, backlog int, length time.Duration) []time.Duration {
	const submitters = 64
	flooder, lone := clientOf(gateway, "shop"), clientOf(gateway, "lab")
	var submitted atomic.Int64
	var submitting sync.WaitGroup
	for range submitters {
		submitting.Go(func() {
			for submitted.Add(1) <= int64(backlog) {
				if _, err := flooder.Submit(t.Context(), "sleeper", seven(), nil); err != nil {
					t.Errorf("a task of the flood was refused: %v", err)
					return
				}
			}
		})
	}
	submitting.Wait()
	return timeEach(t, length, func() (*client.Result, error) {
		task, err := lone.Submit(t.Context(), "sleeper", seven(), nil)
		if err == nil {
			_, err = lone.Wait(t.Context(), task.ID)
		}
		if err != nil {
			return nil, err
		}
		return lone.Result(t.Context(), task.ID)
	})
}
