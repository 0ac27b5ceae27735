package status

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// maxTallied is beyond any count or sum of seconds that a process reaches, and far from overflow when many are added.
const maxTallied = 1e15

// decoder reads reports. It is for one goroutine at a time, and its zero value is ready for use.
type decoder struct {
	models  memo[ModelReport]
	tallies memo[keyedTally]
}

// decode refuses what no process reports. Totals never fall, so one absurd figure would spoil them for good.
func (d *decoder) decode(body []byte) (m message, ok bool) {
	if !gjson.ValidBytes(body) {
		return message{}, false
	}
	// Two members grow with the number of models. They are taken apart here, and the rest is decoded as a whole.
	whole, rest := gjson.ParseBytes(body), []byte("{")
	ok = whole.IsObject()
	whole.ForEach(func(name, value gjson.Result) bool {
		switch {
		case name.Str == "models" && value.IsObject():
			ok = ok && d.readModels(value, &m)
		case name.Str == "tallies" && value.IsArray():
			ok = ok && d.readTallies(value, &m)
		default:
			rest = fmt.Appendf(rest, "%s:%s,", name.Raw, value.Raw)
		}
		return ok
	})
	rest[len(rest)-1] = '}'
	tallies := m.Tallies
	m.Tallies = nil
	if !ok || json.Unmarshal(rest, &m) != nil || m.ID == "" || m.Service == "" || !writable(m.Started) {
		return message{}, false
	}
	m.Tallies = tallies // Only these have been checked.
	return m, !slices.ContainsFunc(m.Trials, func(t trialReport) bool { return !t.plausible() })
}

func (d *decoder) readModels(models gjson.Result, into *message) bool {
	ok := true
	into.Models = map[string]ModelReport{}
	models.ForEach(func(name, value gjson.Result) bool {
		model := d.models.decode(value.Raw, func(*ModelReport) bool { return true })
		if ok = model != nil; ok {
			into.Models[strings.Clone(name.Str)] = *model
		}
		return ok
	})
	return ok
}

func (d *decoder) readTallies(tallies gjson.Result, into *message) bool {
	ok := true
	tallies.ForEach(func(_, value gjson.Result) bool {
		tally := d.tallies.decode(value.Raw, (*keyedTally).plausible)
		ok, into.Tallies = tally != nil, append(into.Tallies, tally)
		return ok
	})
	return ok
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
