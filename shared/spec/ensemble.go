package spec

// Combine names a way to merge the answers of several steps.
type Combine string

// The combines.
const (
	// CombineMean averages its members element by element.
	CombineMean Combine = "mean"
	// CombineBest takes each row from the member with the highest top score, the first on a tie.
	CombineBest Combine = "best"
)

// CombineOutput is the name of the one output of a combine step.
const CombineOutput = "output"

// Ensemble is a graph of steps. A source, in its fields, is the name of an
// ensemble input or "step.output".
type Ensemble struct {
	Steps []Step `json:"steps"`
	// From gives the source of each of the version's outputs.
	From map[string]string `json:"from"`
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
}
