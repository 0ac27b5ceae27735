package infer

import "time"

// MaxTimings bounds the calls that a Report lists, which keeps it within a message.
const MaxTimings = 500

// HeaderTimings is the key in a request's Headers that asks for timings in the Report.
const HeaderTimings = "Jetinfer-Timings"

// Report says how an answer came about. Its JSON form is stored with the results of tasks.
type Report struct {
	// Version is set if another version may have answered than the one addressed, as the owner of a sequence does.
	Version int `json:"version,omitempty"`
	// Members lists, for each combine that ran, the sources that answered.
	Members map[string][]string `json:"members,omitempty"`
	// ComputeMS is how long the replica's handler had the request.
	ComputeMS float64 `json:"compute_ms,omitempty"`
	// Timings has the calls of an ensemble's steps, or of a model's own code, in the order they ended.
	Timings []Timing `json:"timings,omitempty"`
	// Usage is that of this reply alone, so a stream's is the sum over its responses. An ensemble's is the sum over its steps.
	Usage Usage `json:"usage,omitzero"`
	// Sources is set if the request asked for it with HeaderSources.
	Sources Sources `json:"sources,omitzero"`
	// Parameters are those that a Triton Python model has given its response. Their values are scalars.
	Parameters Parameters `json:"parameters,omitempty"`
	// Last marks a streamed response with which such a model has sent the final flag. The final frame still follows.
	Last bool `json:"last,omitempty"`
	// Cached means that the caller's own cache gave the answer.
	Cached bool `json:"-"`
}

// Usage counts the tokens that models have read and written. It is zero for models that do not count.
type Usage struct {
	InputTokens  int64 `json:"input_tokens,omitempty"`
	OutputTokens int64 `json:"output_tokens,omitempty"`
}

// Plus adds two usages.
func (u Usage) Plus(other Usage) Usage {
	return Usage{u.InputTokens + other.InputTokens, u.OutputTokens + other.OutputTokens}
}

// Usage is that of the reply's report, if it has one.
func (r Reply) Usage() Usage {
	if r.Report == nil {
		return Usage{}
	}
	return r.Report.Usage
}

// Timing is one call of a model. Its JSON form is public.
type Timing struct {
	// Step is "outer/inner" for a step of a nested ensemble, and empty for the request itself.
	Step    string `json:"step,omitempty"`
	Model   string `json:"model"`
	Version int    `json:"version"`
	// StartMS counts from the start of the outermost request.
	StartMS float64 `json:"start_ms"`
	// QueueMS is all of the call's time that was not ComputeMS, transport included.
	QueueMS   float64 `json:"queue_ms"`
	ComputeMS float64 `json:"compute_ms"`
}

// Later returns the timing as seen from a start that was earlier by d.
func (t Timing) Later(d time.Duration) Timing {
	t.StartMS = Milliseconds(time.Duration(t.StartMS*float64(time.Millisecond)) + d)
	return t
}

// Milliseconds rounds to the microsecond.
func Milliseconds(d time.Duration) float64 {
	return float64(d.Round(time.Microsecond).Microseconds()) / 1000
}
