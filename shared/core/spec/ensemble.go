package spec

import "time"

// Combine names a way to merge the answers of several steps.
type Combine string

// The combines.
const (
	// CombineMean averages its members element by element.
	CombineMean Combine = "mean"
	// CombineBest takes each row from the member with the highest top score, the first on a tie.
	CombineBest Combine = "best"
	// CombineVote takes each row from the first member that gave the most common answer. Rows of
	// floats are scores, and answer with their highest class. Other rows answer with themselves.
	CombineVote Combine = "vote"
	// CombineFirst takes each row from the first member that has it.
	CombineFirst Combine = "first"
)

// CombineOutput is the name of the one output of a combine step.
const CombineOutput = "output"

// Ensemble is a graph of steps. A source, in its fields, is the name of an
// ensemble input or "step.output".
type Ensemble struct {
	Steps []Step `json:"steps"`
	// From gives the source of each of the version's outputs.
	From map[string]string `json:"from"`
	// FitRows adds or removes a leading 1 where a tensor does not otherwise suit its
	// receiver, as Triton does between models that batch and models that do not.
	FitRows bool `json:"fit_rows,omitempty"`
	// Admit bounds what one replica has in progress, in each lane. A zero field means its default.
	Admit Admit `json:"admit,omitzero"`
}

// Admit bounds requests in progress. Their bytes include the tensors between their steps.
type Admit struct {
	MaxRequests int64 `json:"max_requests,omitempty"`
	MaxBytes    int64 `json:"max_bytes,omitempty"`
}

// Step calls a model or combines the outputs of other steps.
type Step struct {
	Name  string `json:"name"`
	Model string `json:"model,omitempty"`
	// Version is 0 for the model's default.
	Version int `json:"version,omitempty"`
	// Inputs gives the source of each input of Model.
	Inputs  map[string]string `json:"inputs,omitempty"`
	Combine Combine           `json:"combine,omitempty"`
	// Of lists the sources that Combine merges.
	Of []string `json:"of,omitempty"`
	// Weights has one entry for each of Of, or none.
	Weights []float64 `json:"weights,omitempty"`
	// When is a condition that picks the rows for which the step runs.
	When string `json:"when,omitempty"`
	// Quorum is how many members must answer. 0 means all that were not skipped.
	Quorum int `json:"quorum,omitempty"`
	// Wait is how long a combine that has its quorum waits for the other members.
	Wait time.Duration `json:"wait,omitempty"`
	// Timeout bounds each try at a live call of Model, and Retries is how many more may follow a failure.
	Timeout time.Duration `json:"timeout,omitempty"`
	Retries int           `json:"retries,omitempty"`
	// Stream takes a generator's responses one by one, in place of its gathered answer.
	Stream bool `json:"stream,omitempty"`
}
