package chaos

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

type report struct {
	config Config
	began  time.Time
	faults int
	rows   map[string]*row
	// slow describes the recoveries that took too long. They fail the run, but do not cut it short.
	slow []string
}

type row struct {
	count int
	// recoveries has the rounds in which no fault of the brokers, or of another service, can have been the slower.
	recoveries []time.Duration
}

func (r *report) add(round []fault, recovery time.Duration) {
	for _, f := range round {
		if r.rows[f.name] == nil {
			r.rows[f.name] = &row{}
		}
		row := r.rows[f.name]
		row.count++
		if len(round) == 1 || f.role == brokers {
			row.recoveries = append(row.recoveries, recovery)
		}
		r.faults++
	}
}

func (r *report) markdown(l *load) string {
	var text strings.Builder
	fmt.Fprintf(&text, "Seed %d: %d faults in %v.\n\n", r.config.Seed, r.faults, time.Since(r.began).Round(time.Second))
	text.WriteString("| Fault | Count | Timed | Median recovery | Longest |\n|---|--:|--:|--:|--:|\n")
	for _, kind := range kinds() {
		switch row := r.rows[kind.name]; {
		case row == nil:
		case len(row.recoveries) == 0:
			fmt.Fprintf(&text, "| %s | %d | 0 | | |\n", kind.name, row.count)
		default:
			times := slices.Sorted(slices.Values(row.recoveries))
			fmt.Fprintf(&text, "| %s | %d | %d | %.1f s | %.1f s |\n",
				kind.name, row.count, len(times), times[len(times)/2].Seconds(), times[len(times)-1].Seconds())
		}
	}
	text.WriteString("\n| Outcome | Count |\n|---|--:|\n")
	for _, line := range []struct {
		name  string
		count int64
	}{
		{"Tasks accepted, and their results checked twice", int64(l.accepted())},
		{"Of those, tasks that took more than one attempt", l.repeated.Load()},
		{"Live calls answered, and their answers checked", l.answered.Load()},
		{fmt.Sprintf("Calls with a deadline of %v that missed it, or were refused for it", hastyTimeout), l.timedOut.Load()},
		{"Requests that broke off with their gateway", l.broken.Load()},
		{"Requests about tasks that got 503", l.refused.Load()},
	} {
		fmt.Fprintf(&text, "| %s | %d |\n", line.name, line.count)
	}
	fmt.Fprintf(&text, "\nThe latest that a call ended was %v after its deadline.\n", l.lateness.Round(time.Millisecond))
	return text.String()
}
