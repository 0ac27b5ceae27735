//go:build bench

package bench

import (
	"cmp"
	"context"
	"encoding/json"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	lowestOffer = 250.0
	// fallenBehind is the p50 at which a server is offered no more.
	fallenBehind = 50 * time.Millisecond
	openCallers  = 256
)

// latency plots the lanes of many callers under an open loop, at rates that double until each falls behind.
func (c *contest) latency(t *testing.T, all []*lane) {
	lanes := slices.DeleteFunc(slices.Clone(all), func(l *lane) bool { return l.callers != manyCallers || l.absent != "" })
	curves := map[string][][3]float64{}
	for rate := lowestOffer; len(lanes) > 0; rate *= 2 {
		progress("%.0f requests/s offered", rate)
		rounds := map[*lane][]figures{}
		for range c.rounds {
			for _, l := range lanes {
				f, err := l.runner.offer(t.Context(), rate, c.length/2)
				if err != nil {
					l.excuse(t, err)
					f = figures{p50: time.Second, p99: time.Second}
				}
				rounds[l] = append(rounds[l], f)
			}
		}
		lanes = slices.DeleteFunc(lanes, func(l *lane) bool {
			f := medians(rounds[l])
			curves[l.name] = append(curves[l.name], [3]float64{rate, f.p50ms(), f.p99ms()})
			return f.p50 >= fallenBehind
		})
	}
	encoded, err := json.Marshal(curves)
	require.NoError(t, err)
	path := cmp.Or(os.Getenv("BENCH_PLOT"), "bin/latency.svg")
	if !filepath.IsAbs(path) {
		path = mesh.Path(path)
	}
	bare[any](t, "plot", path, string(encoded))
	progress("%s shows %s", path, encoded)
}

// offer sends requests at random times, whatever comes back. Each is timed from when it was due, so a stall counts for all behind it.
func (r *runner) offer(ctx context.Context, rate float64, length time.Duration) (figures, error) {
	r.tree.resume()
	defer r.tree.pause()
	ctx, cancel := context.WithTimeout(ctx, length+mesh.Patience)
	defer cancel()
	client := newClient(openCallers)
	defer client.CloseIdleConnections()
	if _, err := r.load(ctx, client, openCallers, 0); err != nil { // It opens the connections.
		return figures{}, err
	}
	due := make(chan time.Time, int(rate*length.Seconds()))
	go schedule(due, rate)
	latencies := make([][]time.Duration, openCallers)
	err := together(ctx, client, openCallers, func(ctx context.Context, c *caller, index int) error {
		for at := range due {
			s := r.samples[(index+len(latencies[index]))%len(r.samples)]
			answer, err := c.post(ctx, r.target, s)
			latencies[index] = append(latencies[index], time.Since(at))
			if err != nil {
				return err
			}
			if err := s.verify(answer); err != nil {
				return err
			}
		}
		return nil
	})
	all := slices.Concat(latencies...)
	return figures{p50: median(all), p99: quantile(all, 0.99)}, err
}

// schedule fills due with the times of a Poisson process, each when it has come.
func schedule(due chan<- time.Time, rate float64) {
	defer close(due)
	next, random := time.Now(), rand.New(rand.NewPCG(1, 1))
	for range cap(due) {
		next = next.Add(time.Duration(random.ExpFloat64() / rate * float64(time.Second)))
		for time.Until(next) > 0 {
			wait := syscall.NsecToTimespec(int64(time.Until(next)))
			_ = syscall.Nanosleep(&wait, nil) // time.Sleep may be a millisecond late.
		}
		due <- next
	}
}
