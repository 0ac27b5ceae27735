package modeldir

import (
	"cmp"
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Builder completes one version from its keys and files. A Reader gets it part of the way through.
type Builder struct {
	*spec.Version
	// Dir is the version's folder.
	Dir *FileSet
	// Log is for saying what takes long. It is never nil.
	Log *slog.Logger
	// NoCode forbids running any of the folder's code, and installing anything. See LeaveUnchecked.
	NoCode bool
	// GPUMemory, if a Reader sets it, is what one instance needs of a GPU, which it then uses if there is one. `gpu` overrides it.
	GPUMemory int64
	// TritonConfig is set if the runtime was chosen for one of its Traits.TritonBackends.
	TritonConfig *TritonConfig

	draft  *draft
	reader Reader
	doc    document
	config config
	// ownSource is set when `source` comes from the version's own model.yaml.
	ownSource bool
	// guessGPU is set when config.pbtxt asks for a GPU and model.yaml is silent about it.
	guessGPU bool
	// modelFiles are an ONNX model's entry and the files with its weights.
	modelFiles []string
	// onnxSequence is set if config.pbtxt gives an ONNX model control inputs or state.
	onnxSequence *ONNXSequence
}

func (b *Builder) build(ctx context.Context) error {
	b.Instances = 1
	for _, stage := range []func() error{
		func() error { return b.draft.readers.decodeConfig(b.doc.root, &b.config) },
		func() error { return b.Dir.addSources(b.config.Source, b.config.Include, b.ownSource) },
		b.Dir.checkFolders,
		b.addSystemPackages,
		b.setRuntime,
		b.refuseForeignKeys,
		b.setDelivery,
		b.setConcurrency,
		b.setService,
		b.declareSignature,
		func() error { return b.reader.Describe(ctx, b) },
		b.setLabels,
		b.setBatch,
		b.setLimits,
		b.setCache,
		b.setGPU,
		b.setRequestDefaults,
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

// Decode reads one of the runtime's own keys into a pointer, going by JSON tags. A key that is absent leaves it as it is.
func (b *Builder) Decode(key string, into any) error {
	p, found := b.doc.root.find(key)
	if !found || p.value.kind == kindNull {
		return nil
	}
	return decode(p.value, into, at(key))
}

// Declares reports whether model.yaml has a key, given by its path, as in ("batch", "pad").
func (b *Builder) Declares(keys ...string) bool {
	n := b.doc.root
	for _, key := range keys {
		p, found := n.find(key)
		if !found || p.value.kind == kindNull {
			return false
		}
		n = p.value
	}
	return true
}

// DeclaredParameters returns `parameters` of model.yaml, which will be laid over those that a Reader sets.
func (b *Builder) DeclaredParameters() map[string]any { return b.config.Parameters }

// WarmupFile returns the name of the file that `warmup` gives, or "".
func (b *Builder) WarmupFile() string {
	if b.config.Warmup == "" {
		return ""
	}
	return spec.FileName(b.config.Warmup, b.Dir)
}

func (b *Builder) setService() error {
	allowed := b.reader.Traits().Services
	b.Service = cmp.Or(b.config.Service, allowed[0])
	if slices.Contains(allowed, b.Service) {
		return nil
	}
	names := make([]string, len(allowed))
	for i, service := range allowed {
		names[i] = string(service)
	}
	return failf(at("service"), "is %q; for runtime %s it must be %s", b.Service, b.Runtime, strings.Join(names, " or "))
}

func (b *Builder) setRequestDefaults() (err error) {
	declared, err := infer.NewParameters(b.config.Parameters)
	if err == nil {
		b.Parameters, err = b.Parameters.Overlay(declared)
	}
	if err != nil {
		return &spec.FieldError{Path: at("parameters"), Message: err.Error()}
	}
	if b.config.Warmup != "" {
		b.Warmup, err = b.Dir.require(at("warmup"), b.config.Warmup)
	}
	return err
}
