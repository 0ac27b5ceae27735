package status

import (
	"encoding/json"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// maxTallied is beyond any count or sum of seconds that a process reaches, and far from overflow when many are added.
const maxTallied = 1e15

// decodeMessage refuses what no process reports. Totals never fall, so one absurd figure would spoil them for good.
func decodeMessage(body []byte) (m message, ok bool) {
	if json.Unmarshal(body, &m) != nil || m.ID == "" || m.Service == "" || !writable(m.Started) {
		return message{}, false
	}
	return m, !slices.ContainsFunc(m.Tallies, func(t keyedTally) bool { return !t.plausible() }) &&
		!slices.ContainsFunc(m.Trials, func(t trialReport) bool { return !t.plausible() })
}

func (t Tally) plausible() bool {
	for _, outcomes := range []map[infer.Code]int64{t.Live, t.Tasks} {
		if !allTallied(outcomes) {
			return false
		}
	}
	for _, h := range []Histogram{t.Request, t.Failed, t.QueueWait, t.Compute, t.BatchRows, t.Tokens.First, t.Tokens.Gap} {
		if !allTallied(h.Buckets) || !tallied(float64(h.Count), h.Sum) {
			return false
		}
	}
	return t.Tokens.plausible() && tallied(float64(t.CacheHits), float64(t.CacheMisses), float64(t.Copies)) &&
		tallied(float64(t.Arrived), float64(t.Handled), t.HandledTime, t.BusyTime, t.OpenTime) && writable(t.Last)
}

func tallied(figures ...float64) bool {
	return !slices.ContainsFunc(figures, func(figure float64) bool { return figure < 0 || figure > maxTallied })
}

func allTallied[K comparable](counts map[K]int64) bool {
	for _, count := range counts {
		if !tallied(float64(count)) {
			return false
		}
	}
	return true
}

// writable rules out the zones that JSON reads but does not write.
func writable(t time.Time) bool {
	_, err := t.MarshalJSON()
	return err == nil
}
