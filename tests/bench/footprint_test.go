//go:build bench

package bench

import (
	"fmt"
	"testing"
	"time"
)

// idleTime is how long a server rests before its memory is read.
const idleTime = 3 * time.Second

type start struct{ seconds, proportionalMiB, privateMiB float64 }

func (s start) ready() float64        { return s.seconds }
func (s start) proportional() float64 { return s.proportionalMiB }
func (s start) private() float64      { return s.privateMiB }

// footprint starts each server alone, with its leanest settings. A first start, which may install and compile, is not counted.
func (c *contest) footprint(t *testing.T) {
	entrants, starts := c.picked(pythonEntrants(t, noopWork())), map[string][]start{}
	for round := range 1 + c.rounds {
		for i, e := range entrants {
			began := time.Now()
			r, err := e.candidates[0].start(t)
			if err != nil {
				entrants[i].absent = e.excuse(t, err)
				continue
			}
			if seconds := time.Since(began).Seconds(); round > 0 {
				time.Sleep(idleTime)
				starts[e.name] = append(starts[e.name], start{seconds, r.tree.memoryMiB("Pss"), r.tree.memoryMiB("Pss_Anon")})
			}
			r.tree.stop()
		}
	}
	var rows [][]string
	times, memory := scores{}, scores{}
	for _, e := range entrants {
		rounds := starts[e.name]
		if rounds == nil {
			rows = append(rows, []string{e.name, e.absent, "", ""})
			continue
		}
		times[e.name], memory[e.name] = median(each(rounds, start.ready)), median(each(rounds, start.proportional))
		rows = append(rows, []string{e.name, spread(rounds, "%.2f", start.ready), spread(rounds, "%.0f", start.proportional), spread(rounds, "%.0f", start.private)})
	}
	fmt.Println("\n### Start and idle memory")
	printTable([]string{"Server", "Seconds to the first answer", "MiB, shared pages split (PSS)", "Of that, not from files"}, rows)
	c.judge(goal{work: "Time to ready, best peer", against: peerRows(), atMost: 1}, times)
	c.judge(goal{work: "Idle memory, best peer", against: peerRows(), atMost: 1}, memory)
}
