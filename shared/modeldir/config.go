package modeldir

import (
	"time"

	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// config is model.yaml as written. Pointers are nil for keys that were left out.
type config struct {
	Runtime    spec.Runtime   `json:"runtime"`
	Service    spec.Service   `json:"service"`
	Inputs     []tensorConfig `json:"inputs"`
	Outputs    []outputConfig `json:"outputs"`
	Batch      *batchConfig   `json:"batch"`
	Instances  *int           `json:"instances"`
	Timeout    *time.Duration `json:"timeout"`
	Queue      queueConfig    `json:"queue"`
	Tasks      tasksConfig    `json:"tasks"`
	Parameters map[string]any `json:"parameters"`
	Warmup     string         `json:"warmup"`
	Traffic    map[int]int    `json:"traffic"`
	Source     texts          `json:"source"`
	Include    texts          `json:"include"`
	Op         string         `json:"op"`
	// With is decoded once Op is known.
	With  *node       `json:"with"`
	Steps stepsConfig `json:"steps"`

	GPU       unsupported `json:"gpu"`
	Scale     unsupported `json:"scale"`
	Ordered   unsupported `json:"ordered"`
	Streaming unsupported `json:"streaming"`
	Sequence  unsupported `json:"sequence"`
}

type tensorConfig struct {
	Name        string          `json:"name"`
	Datatype    tensor.Datatype `json:"datatype"`
	Shape       []dimension     `json:"shape"`
	Optional    bool            `json:"optional"`
	ContentType string          `json:"content_type"`
}

type outputConfig struct {
	tensorConfig
	From string `json:"from"`
}

type queueConfig struct {
	MaxRequests *int64         `json:"max_requests"`
	MaxBytes    *byteSize      `json:"max_bytes"`
	Timeout     *time.Duration `json:"timeout"`
}

type tasksConfig struct {
	Attempts         *int           `json:"attempts"`
	Timeout          *time.Duration `json:"timeout"`
	Keep             *time.Duration `json:"keep"`
	MaxQueued        *int64         `json:"max_queued"`
	MaxEnqueuedBytes *byteSize      `json:"max_enqueued_bytes"`
}

// batchConfig is true, false or the limits.
type batchConfig struct {
	enabled bool
	batchLimits
}

type batchLimits struct {
	MaxRows *int               `json:"max_rows"`
	MaxWait *time.Duration     `json:"max_wait"`
	Pad     map[string]float64 `json:"pad"`
}

func (b *batchConfig) decodeNode(n *node, path []string) error {
	if n.kind == kindMapping {
		b.enabled = true
		return decode(n, &b.batchLimits, path)
	}
	var ok bool
	if b.enabled, ok = n.boolean(); !ok {
		return failf(path, "must be true, false or a mapping such as {max_rows: 32}, not %v", n)
	}
	return nil
}

// stepsConfig is a mapping from names to steps, in the order written.
type stepsConfig []spec.Step

type stepConfig struct {
	Model   string            `json:"model"`
	Version *int              `json:"version"`
	Inputs  map[string]string `json:"inputs"`
	Combine spec.Combine      `json:"combine"`
	Of      []string          `json:"of"`
	Weights []float64         `json:"weights"`

	When    unsupported `json:"when"`
	Quorum  unsupported `json:"quorum"`
	Wait    unsupported `json:"wait"`
	Timeout unsupported `json:"timeout"`
	Retries unsupported `json:"retries"`
}

func (s *stepsConfig) decodeNode(n *node, path []string) error {
	if n.kind != kindMapping {
		return failf(path, "must be a mapping from names to steps, such as {first: {model: m, inputs: {x: x}}}, not %v", n)
	}
	*s = stepsConfig{}
	for _, p := range n.pairs {
		var c stepConfig
		if err := decode(p.value, &c, below(path, p.key)); err != nil {
			return err
		}
		if c.Combine == "vote" || c.Combine == "first" {
			return failf(below(path, p.key, "combine"), "%q is not supported yet; use %s or %s", c.Combine, spec.CombineMean, spec.CombineBest)
		}
		step := spec.Step{Name: p.key, Model: c.Model, Inputs: c.Inputs, Combine: c.Combine, Of: c.Of, Weights: c.Weights}
		if err := setWithin(&step.Version, c.Version, below(path, p.key, "version"), 1, maxVersion); err != nil {
			return err
		}
		*s = append(*s, step)
	}
	return nil
}

// texts is a list of strings, where a single one needs no brackets.
type texts []string

func (t *texts) decodeNode(n *node, path []string) error {
	if n.kind == kindScalar {
		*t = texts{n.text}
		return nil
	}
	return decode(n, (*[]string)(t), path)
}

// dimension is one size of a shape.
type dimension int

func (d *dimension) decodeNode(n *node, path []string) error {
	if err := decode(n, (*int)(d), path); err != nil || *d == 0 || *d < -1 {
		return failf(path, "must be a size of 1 or more, or -1 for any size, not %v", n)
	}
	return nil
}

// unsupported is a key that is reserved for a feature that does not exist yet.
type unsupported struct{}

func (*unsupported) decodeNode(_ *node, path []string) error {
	return failf(path, "is not supported yet; remove it")
}
