package modeldir

import (
	"cmp"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// config is model.yaml as written. Pointers are nil for keys that were left out.
type config struct {
	Extends     string         `json:"extends"`
	Runtime     spec.Runtime   `json:"runtime"`
	Service     spec.Service   `json:"service"`
	Inputs      []tensorConfig `json:"inputs"`
	Outputs     []outputConfig `json:"outputs"`
	Batch       *batchConfig   `json:"batch"`
	Instances   *int           `json:"instances"`
	Concurrency *int           `json:"concurrency"`
	Timeout     *time.Duration `json:"timeout"`
	Queue       queueConfig    `json:"queue"`
	Tasks       tasksConfig    `json:"tasks"`
	Parameters  map[string]any `json:"parameters"`
	Warmup      string         `json:"warmup"`
	Traffic     map[int]int    `json:"traffic"`
	Source      texts          `json:"source"`
	Include     texts          `json:"include"`
	Op          string         `json:"op"`
	Steps       stepsConfig    `json:"steps"`
	Admit       *admitConfig   `json:"admit"`

	Ordered   bool           `json:"ordered"`
	Streaming bool           `json:"streaming"`
	Sequence  sequenceConfig `json:"sequence"`

	Cache  cacheConfig   `json:"cache"`
	Shadow *shadowConfig `json:"shadow"`

	GPU   *gpuConfig   `json:"gpu"`
	Scale *scaleConfig `json:"scale"`

	SystemPackages texts `json:"system_packages"`
}

func (c *config) wantsBatch() bool { return c.Batch != nil && c.Batch.enabled }

type tensorConfig struct {
	Name        string          `json:"name"`
	Datatype    tensor.Datatype `json:"datatype"`
	Shape       []dimension     `json:"shape"`
	Reshape     []dimension     `json:"reshape"`
	Optional    bool            `json:"optional"`
	ContentType string          `json:"content_type"`
}

type outputConfig struct {
	tensorConfig
	From   string       `json:"from"`
	Labels *spec.Labels `json:"labels"`
}

type queueConfig struct {
	MaxRequests *int64         `json:"max_requests"`
	MaxBytes    *byteSize      `json:"max_bytes"`
	Timeout     *time.Duration `json:"timeout"`
}

type admitConfig struct {
	MaxRequests *int64    `json:"max_requests"`
	MaxBytes    *byteSize `json:"max_bytes"`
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
	Trim    map[string][]int   `json:"trim"`
}

func (b *batchConfig) decodeNode(n *node, path []string) (err error) {
	b.enabled, err = decodeSwitch(n, &b.batchLimits, path, "{max_rows: 32}")
	return err
}

// decodeSwitch reads true, false, or a mapping of settings, which means true.
func decodeSwitch(n *node, settings any, path []string, example string) (bool, error) {
	if n.kind == kindMapping {
		return true, decode(n, settings, path)
	}
	enabled, ok := n.boolean()
	if !ok {
		return false, failf(path, "must be true, false or a mapping such as %s, not %v", example, n)
	}
	return enabled, nil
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
	When    *string           `json:"when"`
	Quorum  *int              `json:"quorum"`
	Wait    *time.Duration    `json:"wait"`
	Timeout *time.Duration    `json:"timeout"`
	Retries int               `json:"retries"`
	Stream  bool              `json:"stream"`
}

// step checks what the spec's zero values would hide. The rest is for graph.Link.
func (c *stepConfig) step(name string, path []string) (spec.Step, error) {
	step := spec.Step{Name: name, Model: c.Model, Inputs: c.Inputs, Combine: c.Combine, Of: c.Of, Weights: c.Weights, Retries: c.Retries, Stream: c.Stream}
	if c.When != nil {
		step.When = strings.TrimSpace(*c.When)
		if step.When == "" {
			return step, failf(below(path, "when"), "is empty; give a condition such as \"max(step.scores) < 0.9\", or remove it")
		}
	}
	return step, cmp.Or(
		setWithin(&step.Version, c.Version, below(path, "version"), 1, maxVersion),
		setWithin(&step.Quorum, c.Quorum, below(path, "quorum"), 1, cmp.Or(len(c.Of), maxCount)),
		setWithin(&step.Wait, c.Wait, below(path, "wait"), 0, time.Hour),
		setWithin(&step.Timeout, c.Timeout, below(path, "timeout"), time.Millisecond, time.Hour),
	)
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
		step, err := c.step(p.key, below(path, p.key))
		if err != nil {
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
