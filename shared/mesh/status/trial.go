package status

import (
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// maxTrials is how many of a model's trials an observer remembers. Processes hear of a push one by one, so one is not enough.
const maxTrials = 4

// Comparison is how one copy for a shadow version has ended. It holds nothing of the request or the answers.
type Comparison struct {
	// Dropped means that the copy was given up for the mesh's sake, and Failure that the shadow gave an error. Either leaves the rest unset.
	Dropped bool
	Failure infer.Code
	// Real and Shadow are how long the two calls took.
	Real, Shadow time.Duration
	Outputs      []OutputComparison
}

// OutputComparison is one output's part of a Comparison. Difference is the largest between its floats.
type OutputComparison struct {
	Name       string
	Agrees     bool
	Difference float64
}

// TrialTally sums comparisons, in one process or over many.
type TrialTally struct {
	Agreed  int64                `json:"agreed,omitempty"`
	Dropped int64                `json:"dropped,omitempty"`
	Errors  map[infer.Code]int64 `json:"errors,omitempty"`
	// Real and Shadow have an observation, in seconds, for each call that was compared.
	Real    Histogram              `json:"real,omitzero"`
	Shadow  Histogram              `json:"shadow,omitzero"`
	Outputs map[string]OutputTally `json:"outputs,omitempty"`
}

// OutputTally is one output's part of a TrialTally. Its JSON form is public.
type OutputTally struct {
	Compared      int64   `json:"compared"`
	Agreed        int64   `json:"agreed"`
	MaxDifference float64 `json:"max_difference"`
}

func (t *TrialTally) count(c Comparison) {
	switch {
	case c.Dropped:
		t.Dropped++
		return
	case c.Failure != "":
		t.Errors = increase(t.Errors, c.Failure, 1)
		return
	}
	t.Real.observe(Seconds, c.Real.Seconds())
	t.Shadow.observe(Seconds, c.Shadow.Seconds())
	agreed := int64(1)
	for _, output := range c.Outputs {
		tally := OutputTally{Compared: 1, Agreed: 1, MaxDifference: output.Difference}
		if !output.Agrees {
			tally.Agreed, agreed = 0, 0
		}
		t.addOutput(output.Name, tally)
	}
	t.Agreed += agreed
}

// add adds other to t, which shares no memory with it afterwards.
func (t *TrialTally) add(other TrialTally) {
	t.Agreed += other.Agreed
	t.Dropped += other.Dropped
	for code, count := range other.Errors {
		t.Errors = increase(t.Errors, code, count)
	}
	t.Real.add(other.Real, 1)
	t.Shadow.add(other.Shadow, 1)
	for name, output := range other.Outputs {
		t.addOutput(name, output)
	}
}

func (t *TrialTally) addOutput(name string, more OutputTally) {
	if t.Outputs == nil {
		t.Outputs = map[string]OutputTally{}
	}
	sum := t.Outputs[name]
	t.Outputs[name] = OutputTally{sum.Compared + more.Compared, sum.Agreed + more.Agreed, max(sum.MaxDifference, more.MaxDifference)}
}

func (t *TrialTally) plausible() bool {
	for _, output := range t.Outputs {
		if !tallied(float64(output.Compared), float64(output.Agreed)) || output.MaxDifference < 0 {
			return false
		}
	}
	return allTallied(t.Errors) && allTallied(t.Real.Buckets) && allTallied(t.Shadow.Buckets) &&
		tallied(float64(t.Agreed), float64(t.Dropped), float64(t.Real.Count), t.Real.Sum, float64(t.Shadow.Count), t.Shadow.Sum)
}

// Trials keeps one process's comparisons of one model, for the latest trial. See registry.State.Trial.
type Trials struct {
	mu     sync.Mutex // guards latest
	latest trialReport
}

// trialReport is a process's tally of a trial, as it travels.
type trialReport struct {
	Model string `json:"model"`
	Trial string `json:"trial"`
	// Round counts the times that the process has begun from nothing, since a push may bring an earlier trial back.
	Round int `json:"round"`
	TrialTally
}

// Count adds a comparison, and first forgets those of another trial.
func (t *Trials) Count(trial string, comparison Comparison) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latest.Trial != trial {
		t.latest = trialReport{Trial: trial, Round: t.latest.Round + 1}
	}
	t.latest.count(comparison)
}

func (t *Trials) appendReport(reports []trialReport, model string) []trialReport {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.latest.Trial == "" {
		return reports
	}
	report := trialReport{Model: model, Trial: t.latest.Trial, Round: t.latest.Round}
	report.add(t.latest.TrialTally)
	return append(reports, report)
}

// trialBook has each model's latest trials, oldest first, with what every process has last said of them.
type trialBook map[string][]*trialAccount

type trialAccount struct {
	trial    string
	readings map[trialSource]trialReading
	// past sums the readings of processes that have long been silent.
	past TrialTally
}

type trialSource struct {
	process string
	round   int
}

type trialReading struct {
	TrialTally
	heard time.Time
}

func (b trialBook) enter(process string, report trialReport) {
	accounts := b[report.Model]
	account := &trialAccount{trial: report.Trial, readings: map[trialSource]trialReading{}}
	if i := slices.IndexFunc(accounts, func(a *trialAccount) bool { return a.trial == report.Trial }); i >= 0 {
		account = accounts[i]
		accounts = slices.Delete(accounts, i, i+1)
	}
	b[report.Model] = append(accounts[max(len(accounts)-maxTrials+1, 0):], account)
	account.readings[trialSource{process, report.Round}] = trialReading{report.TrialTally, time.Now()}
	maps.DeleteFunc(account.readings, func(_ trialSource, reading trialReading) bool {
		silent := time.Since(reading.heard) > accountLife
		if silent {
			account.past.add(reading.TrialTally)
		}
		return silent
	})
}

// Trial is what all processes that the observer has heard from have counted of a model's trial.
func (o *Observer) Trial(model, trial string) (total TrialTally) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, account := range o.ledger.trials[model] {
		if account.trial != trial {
			continue
		}
		total.add(account.past)
		for _, reading := range account.readings {
			total.add(reading.TrialTally)
		}
	}
	return total
}

// ShadowReport is how a shadow version compares with those that get the traffic. Its JSON form is public.
type ShadowReport struct {
	Model     string  `json:"model"`
	Version   int     `json:"version"`
	Revision  string  `json:"revision"`
	Share     float64 `json:"share"`
	Tolerance float64 `json:"tolerance"`
	// Compared counts the copies that were answered, and Agreed those of them in which every output agreed.
	Compared int64 `json:"compared"`
	Agreed   int64 `json:"agreed"`
	// Failed counts those that got an error, which Errors has by code, and Dropped those that were given up.
	Failed  int64                  `json:"failed"`
	Dropped int64                  `json:"dropped"`
	Errors  map[infer.Code]int64   `json:"errors"`
	Outputs map[string]OutputTally `json:"outputs"`
	// The latencies are of the calls that were compared.
	RealLatency   Latency `json:"real_latency"`
	ShadowLatency Latency `json:"shadow_latency"`
}

// Latency describes a histogram of seconds.
type Latency struct {
	P50MS float64 `json:"p50_ms"`
	P99MS float64 `json:"p99_ms"`
}

func latencyOf(h Histogram) Latency {
	at := func(q float64) float64 { return math.Round(1e6*h.Quantile(Seconds, q)) / 1000 }
	return Latency{at(0.5), at(0.99)}
}

// Fill sets the report's figures.
func (r *ShadowReport) Fill(t TrialTally) {
	r.Compared, r.Agreed, r.Dropped = t.Real.Count, t.Agreed, t.Dropped
	r.RealLatency, r.ShadowLatency = latencyOf(t.Real), latencyOf(t.Shadow)
	r.Errors, r.Outputs = map[infer.Code]int64{}, map[string]OutputTally{}
	maps.Copy(r.Outputs, t.Outputs)
	for code, count := range t.Errors {
		r.Errors[code], r.Failed = count, r.Failed+count
	}
}
