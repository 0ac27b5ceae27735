// Package triton reads the config.pbtxt of a model in a Triton repository.
package triton

import (
	"cmp"
	"math"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	maxBatchSize = 1_000_000
	maxInstances = 1024
)

// Config is the part of a config.pbtxt that has a meaning here.
type Config struct {
	Name string
	// Backend is in the spelling of the field backend, or is Ensemble. It is empty if the model's file decides.
	Backend string
	// Served is the backend that serves the model, by whose rules the rest is read.
	Served   Backend
	Filename string
	// MaxBatchSize above 0 puts a dimension before every tensor's Dims.
	MaxBatchSize    int
	Inputs, Outputs []Tensor
	Versions        VersionPolicy
	Queue           Queue
	// Instances run on a GPU where there is one, if GPU is set.
	Instances int
	GPU       bool
	// NamesGPU means that a group asks for one by its kind.
	NamesGPU bool
	Steps    []Step
	// Decoupled is read for a backend that streams, and Parameters for all but ONNX.
	Decoupled  bool
	Parameters map[string]string
	// Sequences is read for Python and for ONNX with state, and the names of the inputs that are Ragged for Python.
	Sequences *Sequences
	Ragged    []string
	// Cache is response_cache.enable.
	Cache bool
	// Ignored has the paths of the other fields, sorted.
	Ignored []string

	root *field
}

// Tensor is an input or output. Datatype is 0, and the shapes are nil, where they are not given.
type Tensor struct {
	Line     int
	Name     string
	Datatype tensor.Datatype
	// Dims is what callers see, and Reshape what the model does.
	Dims, Reshape tensor.Shape
	Optional      bool
	// Format is FORMAT_NHWC, FORMAT_NCHW or empty.
	Format    string
	LabelFile string
}

// VersionPolicy has one of its fields set.
type VersionPolicy struct {
	Latest   int
	All      bool
	Specific []int
}

// Queue is what dynamic_batching says. Zero values are not given.
type Queue struct {
	// Given means that the config has dynamic_batching, even if that is empty.
	Given          bool
	Delay, Timeout time.Duration
	MaxSize        int
	Ordered        bool
	// Levels is 0 without priorities.
	Levels, DefaultLevel int
}

// Step is one call in an ensemble. Its maps lead from the model's tensors to the ensemble's.
type Step struct {
	Line  int
	Model string
	// Version is 0 for the latest.
	Version         int
	Inputs, Outputs []Link
}

// Link is one entry of an input_map or output_map.
type Link struct {
	Line            int
	Model, Ensemble string
}

// Parse reads the text of a config.pbtxt. Its error is an *Error, also for a model that needs what cannot be provided.
func Parse(text string, resolve Resolver) (*Config, error) {
	root, err := parseText(text)
	if err != nil {
		return nil, err
	}
	return read(root, resolve)
}

func read(root *field, resolve Resolver) (*Config, error) {
	r := &reader{}
	c := &Config{
		Name:         r.text(root, "name"),
		Backend:      r.backend(root),
		Filename:     r.text(root, "default_model_filename"),
		MaxBatchSize: r.number(r.one(root, "max_batch_size"), 0, maxBatchSize),
		Inputs:       r.tensors(root, "input"),
		Outputs:      r.tensors(root, "output"),
		Versions:     r.versions(r.one(root, "version_policy")),
		Cache:        r.flag(r.one(root, "response_cache"), "enable"),
		root:         root,
	}
	c.Served = resolve(c.Backend, c.Filename)
	r.refuseFeatures(root, c.Served)
	r.readBackend(c)
	if c.Backend == Ensemble {
		c.Steps = r.steps(root)
	} else {
		c.Queue = r.queue(r.one(root, "dynamic_batching"))
		r.instances(c)
	}
	if r.err != nil {
		return nil, r.err
	}
	c.Ignored = unused(root)
	return c, nil
}

// Line is where the first of the top-level fields that is written starts, or else 1.
func (c *Config) Line(names ...string) int {
	for _, name := range names {
		for _, f := range c.root.fields {
			if f.name == name {
				return f.line
			}
		}
	}
	return 1
}

func (r *reader) backend(root *field) string {
	// A platform is a backend and a file format, as in tensorrt_plan.
	platform, _, _ := strings.Cut(r.text(root, "platform"), "_")
	backend := cmp.Or(r.text(root, "backend"), platform)
	if platform == Ensemble || backend == "" && r.one(root, "ensemble_scheduling") != nil {
		return Ensemble
	}
	return backend
}

// refuseFeatures fails on what would give wrong answers, or none, if it were ignored.
func (r *reader) refuseFeatures(root *field, served Backend) {
	refuse := func(parent *field, name, reason string) {
		for _, f := range r.all(parent, name) {
			if !f.isDefault() {
				r.fail(f, "%s is not supported: %s", name, reason)
			}
		}
	}
	const ragged = "ragged batches are not formed; use `batch.pad`"
	refuse(r.one(root, "sequence_batching"), "iterative_sequence", "requests are not rescheduled; send all responses from a loop in a decoupled Python model")
	refuse(root, "batch_input", ragged)
	refuse(root, "batch_output", ragged)
	for _, input := range r.all(root, "input") {
		if served.Name != Python { // Its requests are not joined.
			refuse(input, "allow_ragged_batch", ragged)
		}
		refuse(input, "is_shape_tensor", "it is for TensorRT")
	}
	refuse(r.one(root, "model_operations"), "op_library_filename", "libraries of custom operators are not loaded")
	if !served.Streams {
		refuse(r.one(root, "model_transaction_policy"), "decoupled", "stream responses from a Python model with `streaming`")
	}
}

func (r *reader) tensors(root *field, kind string) (tensors []Tensor) {
	for _, f := range r.all(root, kind) {
		t := Tensor{Line: f.line, Name: r.text(f, "name"), Datatype: r.datatype(f), Dims: r.shape(f, "dims")}
		if t.Name == "" {
			r.fail(f, "an %s needs a name", kind)
		}
		if reshape := r.one(f, "reshape"); reshape != nil {
			t.Reshape = append(tensor.Shape{}, r.shape(reshape, "shape")...)
			if t.Dims == nil {
				r.fail(f, "%s %q has a reshape, so it needs dims", kind, t.Name)
			}
		}
		if kind == "input" {
			t.Optional = r.flag(f, "optional")
			formats := enums["format"]
			if index := r.enum(f, "format", formats...); index > 0 {
				t.Format = formats[index]
			}
		} else {
			t.LabelFile = r.text(f, "label_filename")
		}
		tensors = append(tensors, t)
	}
	return tensors
}

func (r *reader) datatype(parent *field) tensor.Datatype {
	index := r.enum(parent, "data_type", enums["datatype"]...)
	return [...]tensor.Datatype{0, tensor.Bool, tensor.Uint8, tensor.Uint16, tensor.Uint32, tensor.Uint64,
		tensor.Int8, tensor.Int16, tensor.Int32, tensor.Int64, tensor.FP16, tensor.FP32, tensor.FP64, tensor.Bytes, tensor.BF16}[index]
}

func (r *reader) shape(parent *field, name string) (shape tensor.Shape) {
	for _, f := range r.all(parent, name) {
		shape = append(shape, r.number(f, -1, math.MaxInt32))
	}
	return shape
}
