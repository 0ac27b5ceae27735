//go:build bench

package bench

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// entrant is a row of a table: a server or a loop, doing one work.
type entrant struct {
	name string
	// peer marks another project's server. If one cannot run, the table says so and the test goes on.
	peer bool
	// absent is why it is not measured.
	absent     string
	candidates []candidate
}

// candidate is one way to set an entrant up.
type candidate struct {
	settings string
	// start returns at the first right answer.
	start func(t *testing.T) (*runner, error)
}

// only is an entrant with no settings to try.
func only(name string, start func(t *testing.T) (*runner, error)) entrant {
	return entrant{name: name, candidates: []candidate{{start: start}}}
}

// runner is a candidate that has started.
type runner struct {
	target
	tree     *tree
	settings string
	// loop replaces the load, for what is not a server.
	loop func(length time.Duration) (figures, error)
}

// await returns a runner at its first right answer.
func await(t *testing.T, g target, r *tree) (*runner, error) {
	c := caller{client: newClient(1)}
	defer c.client.CloseIdleConnections()
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		answer, err := c.post(t.Context(), g, g.samples[0])
		if err == nil {
			return &runner{target: g, tree: r}, g.samples[0].verify(answer)
		}
		if _, alive := readStat(r.pids[0]); !alive || time.Since(began) > mesh.Patience {
			r.stop()
			return nil, err
		}
	}
}

// turn wakes the server, warms it up on new connections, measures it and pauses it again.
func (r *runner) turn(t *testing.T, callers int, length time.Duration) (figures, error) {
	if r.loop != nil {
		return r.loop(length)
	}
	r.tree.resume()
	defer r.tree.pause()
	client := newClient(callers)
	defer client.CloseIdleConnections()
	if _, err := r.load(t.Context(), client, callers, max(length/8, 100*time.Millisecond)); err != nil {
		return figures{}, fmt.Errorf("warming up: %w", err)
	}
	before := r.tree.cpuTime()
	f, err := r.load(t.Context(), client, callers, length)
	f.cpu = (r.tree.cpuTime() - before) / time.Duration(max(f.requests, 1))
	return f, err
}

// lane is an entrant at one number of callers.
type lane struct {
	entrant
	callers int
	runner  *runner
	rounds  []figures
}

// excuse fails the test, unless the error only shows that a peer cannot do the work.
func (e entrant) excuse(t *testing.T, err error) string {
	t.Helper()
	require.True(t, e.peer && !errors.Is(err, errWrong), "%s: %v", e.name, err)
	progress("%s: %v", e.name, err)
	reason, _, _ := strings.Cut(err.Error(), "\n")
	return fmt.Sprintf("failed: %.200s", reason)
}

// picked returns the entrants that BENCH_ROWS matches.
func (s settings) picked(entrants []entrant) []entrant {
	return slices.DeleteFunc(slices.Clone(entrants), func(e entrant) bool { return !s.rows.MatchString(e.name) })
}

// lineUp starts the entrants, each with its best candidate for each number of callers, and leaves them paused.
func (s settings) lineUp(t *testing.T, entrants []entrant, callers ...int) (lanes []*lane) {
	t.Helper()
	for _, e := range s.picked(entrants) {
		lanes = append(lanes, s.tune(t, e, callers)...)
	}
	if len(lanes) == 0 {
		t.Skipf("BENCH_ROWS=%s matches the name of no row", s.rows)
	}
	slices.SortStableFunc(lanes, func(a, b *lane) int { return a.callers - b.callers })
	return lanes
}

func (s settings) tune(t *testing.T, e entrant, callers []int) (lanes []*lane) {
	t.Helper()
	for _, n := range callers {
		lanes = append(lanes, &lane{entrant: e, callers: n})
	}
	best, reason := map[*lane]float64{}, e.absent
	var started []*runner
	for _, c := range e.candidates {
		r, err := c.ready(t)
		if err != nil {
			reason = e.excuse(t, err)
			continue
		}
		for _, l := range lanes {
			if len(e.candidates) == 1 {
				l.runner = r
				continue
			}
			f, err := r.turn(t, l.callers, s.length/4)
			if err != nil {
				reason = e.excuse(t, err)
				continue
			}
			progress("%s, %s, %d callers: %.0f/s", e.name, c.settings, l.callers, f.rate)
			if f.rate > best[l] {
				l.runner, best[l] = r, f.rate
			}
		}
		started = stopUnused(append(started, r), lanes)
	}
	for _, l := range lanes {
		if l.runner == nil {
			l.absent = reason
		}
	}
	return lanes
}

// stopUnused returns the runners that a lane has picked.
func stopUnused(runners []*runner, lanes []*lane) (kept []*runner) {
	for _, r := range runners {
		if slices.ContainsFunc(lanes, func(l *lane) bool { return l.runner == r }) {
			kept = append(kept, r)
		} else if r.tree != nil {
			r.tree.stop()
		}
	}
	return kept
}

func (c candidate) ready(t *testing.T) (*runner, error) {
	r, err := c.start(t)
	if err != nil {
		return nil, err
	}
	r.settings = c.settings
	if r.tree != nil {
		r.tree.settle()
		r.tree.pause()
	}
	return r, nil
}

// race interleaves the rounds, so that a slow spell of the machine falls on all lanes alike.
func (s settings) race(t *testing.T, lanes []*lane) {
	t.Helper()
	for round := range s.rounds {
		progress("%s: round %d of %d", t.Name(), round+1, s.rounds)
		for _, l := range lanes {
			if l.absent != "" {
				continue
			}
			f, err := l.runner.turn(t, l.callers, s.length)
			l.rounds = append(l.rounds, f)
			if err != nil {
				l.absent, l.rounds = l.excuse(t, err), nil
			}
		}
	}
}

func (f figures) perSecond() float64 { return f.rate }
func (f figures) p50ms() float64     { return 1e3 * f.p50.Seconds() }
func (f figures) p99ms() float64     { return 1e3 * f.p99.Seconds() }
func (f figures) cpuMicros() float64 { return 1e6 * f.cpu.Seconds() }

// scores maps the names of the rows that were measured to the median of one figure.
type scores map[string]float64

func scoresOf(lanes []*lane, callers int, figure func(figures) float64) scores {
	s := scores{}
	for _, l := range lanes {
		if l.callers == callers && l.rounds != nil {
			s[l.name] = median(each(l.rounds, figure))
		}
	}
	return s
}

func laneHeader() []string {
	return []string{"Server", "Callers", "Requests/s", "p50 ms", "p99 ms", "Server's CPU µs a request"}
}

func (l *lane) cells() []string {
	cells := []string{l.name, strconv.Itoa(l.callers), "", "", "", ""}
	if l.rounds != nil {
		cells[2] = spread(l.rounds, "%.0f", figures.perSecond)
	}
	if l.rounds != nil && l.runner.loop == nil {
		cells[3], cells[4] = spread(l.rounds, "%.2f", figures.p50ms), spread(l.rounds, "%.2f", figures.p99ms)
		cells[5] = spread(l.rounds, "%.0f", figures.cpuMicros)
	}
	return cells
}

func printLanes(title string, lanes []*lane) {
	var rows [][]string
	for _, l := range lanes {
		note := l.absent
		if note == "" {
			note = l.runner.settings
		}
		rows = append(rows, append(l.cells(), note))
	}
	fmt.Printf("\n### %s\n", title)
	printTable(append(laneHeader(), "Settings"), rows)
}
