//go:build bench

package bench

import (
	"bytes"
	"context"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	overloadFactor = 10
	// peakCallers keep requests waiting at all times, however the machine schedules them.
	peakCallers = 32
	peakRounds  = 3
)

// flood is one kind of overload.
type flood struct {
	name, model string
	apis        []string
	// timeout is what callers state, and patience when they leave without a word. Either may be 0.
	timeout, patience time.Duration
}

// TestOverload sends ten times what a sleeping model can take, whatever comes back.
// BENCH_SECONDS is the length of each row, 60. Finding the peak takes half of it.
func TestOverload(t *testing.T) {
	s, length, dir := readSettings(t), time.Duration(setting(t, "BENCH_SECONDS", 60))*time.Second, t.TempDir()
	mesh.AddSleeper(t, dir, "sleeper", serviceTime)
	mesh.AddSleeper(t, dir, "other", time.Millisecond)
	mesh.Write(t, dir, map[string]string{"chain/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\n" +
		"steps: {a: {model: sleeper, inputs: {x: x}}}\noutputs: [{name: y, from: a.y}]"})
	m := mesh.Up(t, dir)
	peak := peakRate(t, m, length/6)
	quiet, stop := context.WithTimeout(t.Context(), length/20)
	defer stop()
	calm := watch(quiet, t, m)

	var rows [][]string
	for _, f := range []flood{
		{name: "default timeout of 60 s", model: "sleeper", apis: mesh.APINames()},
		{name: "timeout of 1 s", model: "sleeper", apis: []string{"gRPC", "NATS"}, timeout: time.Second},
		{name: "callers leave after 1 s", model: "sleeper", apis: []string{"HTTP", "gRPC"}, patience: time.Second},
		{name: "ensemble, timeout of 1 s", model: "chain", apis: []string{"gRPC", "NATS"}, timeout: time.Second},
	} {
		if s.rows.MatchString(f.name) {
			progress("%s", f.name)
			rows = append(rows, f.run(t, m, peak, length, calm))
		}
	}
	fmt.Printf("%s. Peak is %.1f requests/s, of the %.0f that the sleep allows; unloaded, the other model's p50 is %s ms and its p99 %s ms.\n",
		describeMachine(), peak, 1/serviceTime.Seconds(), milliseconds(median(calm.other)), milliseconds(quantile(calm.other, 0.99)))
	printTable([]string{"Ten times the capacity", "Sent", "Useful, of peak", "Refused", "Timed out or left", "Refusal p50 ms", "Refusal p99 ms",
		"MiB at ⅓, ⅔, end", "Health p99 ms", "Other model's p50", "Its p99"}, rows)
}

// peakRate is the best of several saturated rounds, since a disturbed one would flatter every row.
func peakRate(t *testing.T, m *mesh.Mesh, round time.Duration) (peak float64) {
	progress("peak")
	sleeper := target{url: predictURL(m, "sleeper"), contentType: jsonType, samples: []*sample{{body: []byte(`{"x": [[7]]}`), check: expectRow("y", []float64{7})}}}
	client := newClient(peakCallers)
	defer client.CloseIdleConnections()
	for range peakRounds {
		got, err := sleeper.load(t.Context(), client, peakCallers, round)
		require.NoError(t, err)
		peak = max(peak, got.rate)
	}
	return peak
}

type outcomes struct {
	mu           sync.Mutex // guards the rest
	useful, late int
	refusals     []time.Duration
}

func (f flood) run(t *testing.T, m *mesh.Mesh, peak float64, length time.Duration, calm watched) []string {
	var apis []mesh.API
	for _, name := range f.apis {
		apis = append(apis, m.API(name))
	}
	// What is still out at the end counts for nothing.
	ctx, stop := context.WithCancel(t.Context())
	defer time.AfterFunc(length, stop).Stop()
	var got outcomes
	var calls sync.WaitGroup
	sent, began := 0, time.Now()
	calls.Go(func() {
		for ; ctx.Err() == nil; sent++ {
			time.Sleep(time.Until(began.Add(time.Duration(float64(sent) / peak / overloadFactor * float64(time.Second)))))
			api, x := apis[sent%len(apis)], fmt.Appendf(nil, "%08d", sent)
			calls.Go(func() { f.call(ctx, t, api, x, &got) })
		}
	})
	seen := watch(ctx, t, m)
	calls.Wait()
	// NATS callers cannot take their requests back.
	mesh.Until(t, "the queue is empty", func() bool { return m.Queues("sleeper").InFlight == 0 })

	refusal := func(q float64) string {
		if len(got.refusals) == 0 {
			return ""
		}
		return milliseconds(quantile(got.refusals, q))
	}
	against := func(q float64) string {
		return fmt.Sprintf("%.2f×", quantile(seen.other, q).Seconds()/quantile(calm.other, q).Seconds())
	}
	last := len(seen.memory) - 1
	return []string{
		f.name, fmt.Sprint(sent), fmt.Sprintf("%.1f%%", 100*float64(got.useful)/length.Seconds()/peak), fmt.Sprint(len(got.refusals)), fmt.Sprint(got.late),
		refusal(0.5), refusal(0.99), fmt.Sprintf("%.0f, %.0f, %.0f", seen.memory[last/3], seen.memory[2*last/3], seen.memory[last]),
		milliseconds(quantile(seen.health, 0.99)), against(0.5), against(0.99),
	}
}

var lateError = regexp.MustCompile(`(?i)status 504|deadline ?exceeded|cancell?ed`)

func (f flood) call(run context.Context, t *testing.T, api mesh.API, x []byte, got *outcomes) {
	ctx, leave := context.WithCancel(run)
	defer leave()
	if f.patience > 0 {
		defer time.AfterFunc(f.patience, leave).Stop()
	}
	if f.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.timeout)
		defer cancel()
	}
	sent := time.Now()
	y, err := api.Call(ctx, f.model, x)
	took := time.Since(sent)
	got.mu.Lock()
	defer got.mu.Unlock()
	switch {
	case run.Err() != nil:
	case err == nil && bytes.Equal(x, y):
		got.useful++
	case err != nil && strings.Contains(err.Error(), "overloaded"):
		got.refusals = append(got.refusals, took)
	case err != nil && lateError.MatchString(err.Error()):
		got.late++
	default:
		t.Errorf("sent %q, got %q and %v", x, y, err)
	}
}

// watched is what bystanders saw.
type watched struct {
	health, other []time.Duration
	memory        []float64
}

// watch checks the gateway's health and calls another model, until ctx ends.
func watch(ctx context.Context, t *testing.T, m *mesh.Mesh) (w watched) {
	timed := func(ask func() mesh.Answer) time.Duration {
		began := time.Now()
		answer := ask()
		require.Equal(t, 200, answer.Status, answer.Body)
		return time.Since(began)
	}
	for ; len(w.memory) == 0 || ctx.Err() == nil; time.Sleep(serviceTime) {
		w.health = append(w.health, timed(func() mesh.Answer { return m.Get("/v2/health/ready") }))
		w.other = append(w.other, timed(func() mesh.Answer { return m.Predict("other", `{"x": [[7]]}`) }))
		w.memory = append(w.memory, residentMiB(t, m.Broker))
	}
	return w
}
