package modeldir

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// builder completes one version from its keys and files.
type builder struct {
	*spec.Version
	draft  *draft
	doc    document
	config config
	files  *fileSet
	// ownSource is set when `source` comes from the version's own model.yaml.
	ownSource bool
	// guessGPU is set when config.pbtxt asks for a GPU and model.yaml is silent about it.
	guessGPU bool
	// modelFiles are an ONNX model's entry and the files with its weights.
	modelFiles []string
}

func (b *builder) build() error {
	b.Instances = 1
	for _, stage := range []func() error{
		func() error { return decode(b.doc.root, &b.config, nil) },
		func() error { return b.files.addSources(b.config.Source, b.config.Include, b.ownSource) },
		b.files.checkFolders,
		b.setRuntime,
		b.refuseForeignKeys,
		b.setDelivery,
		b.setService,
		b.declareSignature,
		b.completeRuntime,
		b.setLabels,
		b.setBatch,
		b.setLimits,
		b.setGPU,
		b.setRequestDefaults,
	} {
		if err := stage(); err != nil {
			return err
		}
	}
	return nil
}

func (b *builder) setRuntime() error {
	runtimes := []string{string(spec.RuntimeONNX), string(spec.RuntimePython), string(spec.RuntimePreprocess), string(spec.RuntimeEnsemble)}
	if b.Runtime = b.config.Runtime; b.Runtime != "" {
		if !slices.Contains(runtimes, string(b.Runtime)) {
			return failf(at("runtime"), "%q is unknown; %s", b.Runtime, suggest.Hint(string(b.Runtime), runtimes))
		}
		return nil
	}

	var clues []string
	clue := func(runtime spec.Runtime, evidence string) {
		b.Runtime, clues = runtime, append(clues, fmt.Sprintf("%s suggests %s", evidence, runtime))
	}
	if b.config.Steps != nil {
		clue(spec.RuntimeEnsemble, "steps")
	}
	if b.config.Op != "" {
		clue(spec.RuntimePreprocess, "op")
	}
	if b.files.has(pythonEntry) {
		clue(spec.RuntimePython, pythonEntry)
	}
	// Beside another clue, ONNX files that are several or in a subfolder are that model's data.
	found := b.onnxCandidates()
	if len(found) > 0 && (len(clues) == 0 || (len(found) == 1 && !strings.Contains(found[0], "/"))) {
		clue(spec.RuntimeONNX, found[0])
	}
	switch len(clues) {
	case 0:
		return fmt.Errorf("there is nothing to run: add %s or %s to the folder, or op or steps to %s", onnxEntry, pythonEntry, configName)
	case 1:
		return nil
	}
	return fmt.Errorf("the runtime is ambiguous (%s); set runtime in %s", strings.Join(clues, ", "), configName)
}

// refuseForeignKeys refuses what the runtime would otherwise ignore.
func (b *builder) refuseForeignKeys() error {
	c := b.config
	for _, key := range []struct {
		name  string
		given bool
		owner spec.Runtime
	}{
		{"op", c.Op != "", spec.RuntimePreprocess},
		{"with", c.With != nil, spec.RuntimePreprocess},
		{"steps", c.Steps != nil, spec.RuntimeEnsemble},
		{"admit", c.Admit != nil, spec.RuntimeEnsemble},
	} {
		if key.given && b.Runtime != key.owner {
			return failf(at(key.name), "belongs to runtime %s, but the runtime is %s", key.owner, b.Runtime)
		}
	}
	if b.Runtime == spec.RuntimeEnsemble && c.Instances != nil && *c.Instances != 1 {
		return failf(at("instances"), "does not apply to an ensemble, which runs many requests at once; set it on its steps' models")
	}
	if b.Runtime == spec.RuntimeEnsemble && c.Warmup != "" {
		return failf(at("warmup"), "does not apply to an ensemble, which has nothing to load; set it on its steps' models")
	}
	return nil
}

func (b *builder) setService() error {
	allowed := []spec.Service{spec.ServiceModel, spec.ServicePreprocess}
	switch b.Runtime {
	case spec.RuntimePreprocess:
		allowed = []spec.Service{spec.ServicePreprocess}
	case spec.RuntimeEnsemble:
		allowed = []spec.Service{spec.ServiceEnsemble}
	}
	if b.Service = cmp.Or(b.config.Service, allowed[0]); slices.Contains(allowed, b.Service) {
		return nil
	}
	names := make([]string, len(allowed))
	for i, service := range allowed {
		names[i] = string(service)
	}
	return failf(at("service"), "is %q; for runtime %s it must be %s", b.Service, b.Runtime, strings.Join(names, " or "))
}

// completeRuntime sets the signature, and the defaults of Batch and Instances.
func (b *builder) completeRuntime() error {
	switch b.Runtime {
	case spec.RuntimeONNX:
		return b.completeONNX()
	case spec.RuntimePython:
		return b.completePython()
	case spec.RuntimePreprocess:
		return b.completeOperation()
	default:
		return b.completeEnsemble()
	}
}

func (b *builder) completePython() error {
	if b.Entry = pythonEntry; !b.files.has(pythonEntry) {
		return failf(at("runtime"), "is python, but the folder has no %s", pythonEntry)
	}
	if len(b.Inputs) == 0 || len(b.Outputs) == 0 {
		return fmt.Errorf("a Python model must declare inputs and outputs in %s, each a list such as [{name: x, datatype: FP32, shape: [-1, 4]}]", configName)
	}
	return b.requireCompleteSignature()
}

func (b *builder) completeOperation() error {
	if b.Op = b.config.Op; b.Op == "" {
		return failf(at("runtime"), "is preprocess, which needs an op: %s; for your own code use runtime: python with service: preprocess",
			strings.Join(spec.OperationNames(), ", "))
	}
	op, ok := spec.NewOperation(b.Op)
	if !ok {
		return failf(at("op"), "%q is unknown; %s", b.Op, suggest.Hint(b.Op, spec.OperationNames()))
	}
	if b.config.With != nil {
		if err := decode(b.config.With, op, at("with")); err != nil {
			return err
		}
	}
	if err := b.requireCompleteSignature(); err != nil {
		return err
	}
	if err := op.Complete(b.Version, b.files); err != nil {
		return err
	}
	var err error
	if b.With, err = json.Marshal(op); err != nil {
		return failf(at("with"), "cannot be stored: %v", err)
	}
	return nil
}

func (b *builder) setRequestDefaults() (err error) {
	if b.Parameters, err = infer.NewParameters(b.config.Parameters); err != nil {
		return &spec.FieldError{Path: at("parameters"), Message: err.Error()}
	}
	if b.config.Warmup != "" {
		b.Warmup, err = b.files.require(at("warmup"), b.config.Warmup)
	}
	return err
}
