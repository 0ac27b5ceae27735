package triton

import (
	"cmp"
	"math"
	"time"
)

// The backends whose configs are read in a way of their own.
const (
	ONNX     = "onnxruntime"
	Python   = "python"
	Ensemble = "ensemble"
)

// StatefulElsewhere is why a model that is neither ONNX nor Triton's Python cannot have what sequence_batching provides.
const StatefulElsewhere = "control_input and state are not supported here, only for ONNX and Triton's Python backend; " +
	"export the model to ONNX, or keep its state in a Python model with `sequence`"

// defaultIdle is how long Triton keeps a sequence without a request.
const defaultIdle = time.Second

// Backend is one of Triton's that some runtime serves. The zero value stands for ONNX Runtime, ensembles and all others.
type Backend struct {
	// Name is in the spelling of the field backend.
	Name string
	// Files are the names that the model may have in a version's folder, in the order in which they are looked for.
	Files []string
	// Streams allows decoupled, which is then left to the runtime.
	Streams bool
	// ChoosesDevice means that instance_group does not ask for a GPU.
	ChoosesDevice bool
}

// Resolver says what serves a config with this backend and default_model_filename, either of which may be empty.
type Resolver func(backend, filename string) Backend

// Sequences is what sequence_batching says.
type Sequences struct {
	Idle time.Duration
	// Open is how many one instance holds.
	Open int
	// Controls and States are read for ONNX. A Python model finds its own in the config's JSON.
	Controls []Control
	States   []State
}

// readBackend reads what only some backends have a use for.
func (r *reader) readBackend(c *Config) {
	if c.Served.Streams {
		c.Decoupled = r.flag(r.one(c.root, "model_transaction_policy"), "decoupled")
	}
	batching := r.one(c.root, "sequence_batching")
	switch {
	case batching == nil:
	case c.Served.Name == Python:
		c.Sequences = r.sequences(batching, c.MaxBatchSize)
		useAll(r.all(batching, "control_input"))
		useAll(r.all(batching, "state"))
	case !r.isStateful(batching):
		batching.used = false // It only routes requests, which a model without state cannot notice.
	case c.Served.Name == "" && c.Backend != Ensemble:
		c.Sequences = r.sequences(batching, c.MaxBatchSize)
		c.Sequences.Controls, c.Sequences.States = r.controls(batching), r.states(batching)
	default:
		r.fail(batching, "%s", StatefulElsewhere)
	}
	if c.Served.Name == "" {
		return
	}
	c.Parameters = map[string]string{}
	for _, entry := range r.all(c.root, "parameters") {
		c.Parameters[r.text(entry, "key")] = r.text(r.one(entry, "value"), "string_value")
	}
	if c.Served.Name != Python {
		return
	}
	useAll(r.all(c.root, "model_warmup"))
	for _, input := range r.all(c.root, "input") {
		if r.flag(input, "allow_ragged_batch") {
			c.Ragged = append(c.Ragged, r.text(input, "name"))
		}
	}
}

// sequences gives an instance as many as Triton does, since a model may keep one state for each of them and no more.
func (r *reader) sequences(batching *field, maxBatchSize int) *Sequences {
	r.one(batching, "direct")
	idle := time.Duration(min(r.number(r.one(batching, "max_sequence_idle_microseconds"), 0, math.MaxInt64), math.MaxInt64/1000)) * time.Microsecond
	candidates := r.number(r.one(r.one(batching, "oldest"), "max_candidate_sequences"), 0, math.MaxInt32)
	return &Sequences{Idle: cmp.Or(idle, defaultIdle), Open: cmp.Or(candidates, maxBatchSize, 1)}
}

// useAll is for fields that have their effect through JSON.
func useAll(fields []*field) {
	for _, f := range fields {
		f.used = true
		useAll(f.fields)
	}
}
