// Package engine serves a language model through a server of OpenAI's API, which runs as a child of the replica.
//
// A push picks the weights and the kind of engine, and runs nothing. A replica starts the engine under a keeper, which ends it
// and all that it has started when the replica ends, however that happens. Each call is one HTTP request, streamed where the route can.
package engine

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// The runtime's own keys of model.yaml.
const (
	engineKey  = "engine"
	commandKey = "command"
	argsKey    = "args"
	healthKey  = "health"
	weightsKey = "weights"
	fetchKey   = "fetch_urls"
	trustKey   = "trust_remote_code"
)

// queueTimeout lets a request wait behind long answers or for a first start, and then have a long answer itself.
const queueTimeout = 30 * time.Minute

// Runtime is the load.Runtime of engines.
type Runtime struct{}

// settings is a version's With. Its JSON form is stored data.
type settings struct {
	// Engine is empty for a Command.
	Engine  string   `json:"engine,omitempty"`
	Command []string `json:"command,omitempty"`
	Health  string   `json:"health,omitempty"`
	Args    []string `json:"args,omitempty"`
	// Weights is a GGUF file, or the folder with config.json. Projector is the GGUF file that reads images.
	Weights     string `json:"weights,omitempty"`
	Projector   string `json:"projector,omitempty"`
	WeightBytes int64  `json:"weight_bytes,omitempty"`
	// TextOnly is set where the engine would drop a message's images without a word, or fail on them as if that were its own fault.
	TextOnly  bool `json:"text_only,omitempty"`
	FetchURLs bool `json:"fetch_urls,omitempty"`
	Trusted   bool `json:"trust_remote_code,omitempty"`
	// noTools is found when the engine starts.
	noTools bool
}

// Traits implements load.Runtime.
func (Runtime) Traits() modeldir.Traits {
	return modeldir.Traits{
		Name: spec.RuntimeEngine, Services: []spec.Service{spec.ServiceModel}, Extensions: []string{GGUFSuffix}, Concurrent: true,
		Keys:           []string{engineKey, commandKey, argsKey, healthKey, weightsKey, fetchKey, trustKey, python.VersionKey},
		TritonBackends: []modeldir.TritonBackend{tritonBackend},
	}
}

// Recognize yields to whatever served a folder before there were engines: a model.py, or an ONNX file.
func (Runtime) Recognize(b *modeldir.Builder) modeldir.Clue {
	for _, key := range []string{engineKey, commandKey} {
		if b.Declares(key) {
			return modeldir.Clue{Evidence: key, Strength: modeldir.Strong}
		}
	}
	clue := modeldir.Clue{Evidence: languageModel(b), Strength: modeldir.Layout}
	tensors := b.Declares("inputs") || b.Declares("outputs")
	switch {
	case clue.Evidence == "":
		return modeldir.Clue{}
	case b.Dir.Has("model.py") && !b.Dir.IsLocal("model.py") && !tensors && !b.Declares("typed"):
		// Nothing in model.yaml asks to run the repository's own model.py. A tie makes it say which it means.
		clue.Strength = modeldir.Strong
	case tensors || len(withSuffix(b, ".onnx")) > 0:
		clue.Strength = modeldir.Fallback
	}
	return clue
}

// Serves reports whether a folder holds a language model, which package pretrained then leaves to this one.
func Serves(b *modeldir.Builder) bool { return languageModel(b) != "" }

// Describe implements load.Runtime.
func (Runtime) Describe(_ context.Context, b *modeldir.Builder) error {
	for _, key := range []string{"inputs", "outputs", "batch", "labels", "activation"} {
		if b.Declares(key) {
			return mistake(key, "cannot be declared for an engine, which takes `prompt` or `messages`, gives `text`, and batches by itself")
		}
	}
	if b.Service != spec.ServiceModel {
		return mistake("service", "is %q; for an engine it must be %s", b.Service, spec.ServiceModel)
	}
	var s settings
	err := cmp.Or(
		b.Decode(engineKey, &s.Engine), b.Decode(commandKey, &s.Command), b.Decode(argsKey, &s.Args), b.Decode(healthKey, &s.Health),
		b.Decode(weightsKey, &s.Weights), b.Decode(fetchKey, &s.FetchURLs), b.Decode(trustKey, &s.Trusted), python.ChooseVersion(b),
	)
	switch {
	case err != nil:
	case b.Declares(commandKey):
		err = s.checkCommand(b)
	default:
		err = s.describeNamed(b)
	}
	if err != nil {
		return err
	}
	b.Runtime, b.Queue.Timeout = spec.RuntimeEngine, queueTimeout
	b.SetEngineSignature()
	if b.TritonConfig != nil {
		addTritonSignature(b.Version)
	}
	b.Typed.Inputs.Examples = []json.RawMessage{json.RawMessage(`{"messages": [{"role": "user", "content": "Hello"}]}`)}
	b.With, err = json.Marshal(s)
	return err
}

func (s *settings) checkCommand(b *modeldir.Builder) error {
	for _, key := range []string{engineKey, weightsKey, trustKey} {
		if b.Declares(key) {
			return mistake(key, "cannot be declared with %s, which says all that is run", commandKey)
		}
	}
	whole := strings.Join(slices.Concat(s.Command, s.Args), " ")
	switch {
	case len(s.Command) == 0 || s.Command[0] == "":
		return mistake(commandKey, `must be a program and its arguments, as in [my-server, --port, "%s"]`, portMark)
	case strings.Contains(whole, portMark) == strings.Contains(whole, socketMark):
		return mistake(commandKey, `must tell the server where to listen, with either "%s" for a port of 127.0.0.1 or "%s" for a Unix socket`, portMark, socketMark)
	case s.Health != "" && !strings.HasPrefix(s.Health, "/"):
		return mistake(healthKey, "is %q; it must be a path, such as /v1/models", s.Health)
	}
	return nil
}

func (s *settings) describeNamed(b *modeldir.Builder) error {
	if b.Declares(healthKey) {
		return mistake(healthKey, "applies only with %s", commandKey)
	}
	if s.Engine == "" {
		s.Engine = transformers
		if IsGGUF(s.Weights) || s.Weights == "" && IsGGUF(languageModel(b)) {
			s.Engine = llamaCpp
		}
	}
	k, known := kinds()[s.Engine]
	if !known {
		return mistake(engineKey, "is %q; %s", s.Engine, suggest.Hint(s.Engine, slices.Sorted(maps.Keys(kinds()))))
	}
	if flag, found := findFlag(s.Args, slices.Concat(k.reserved, reservedForAll())...); found {
		return mistake(argsKey, "has %s, but jetinfer decides which model the engine loads and how it is reached; to decide that yourself, use `%s`", flag.name, commandKey)
	}
	choose := s.chooseFolder
	if s.Engine == llamaCpp {
		choose = s.chooseGGUF
	}
	if err := choose(b); err != nil {
		return err
	}
	switch {
	case !k.needsGPU:
		// The estimate has room for CUDA itself, and for the cache of some long conversations.
		b.GPUMemory = 3<<30 + s.WeightBytes*3/2
	case b.Declares("instances") && !b.Declares("gpu"):
		return mistake("instances", "needs `gpu: {memory: ...}`, since %s otherwise takes a whole GPU", s.Engine)
	default:
		b.GPU = &spec.GPU{Exclusive: true}
	}
	return nil
}

func mistake(key, format string, args ...any) error {
	return &spec.FieldError{Path: []string{key}, Message: key + " " + fmt.Sprintf(format, args...)}
}

// Prepare installs the engine.
func (Runtime) Prepare(ctx context.Context, r load.Request) error {
	p, err := newPlan(r)
	if err != nil {
		return err
	}
	err = p.install(ctx, true)
	if err != nil && p.Engine == transformers {
		return &load.GPUError{Err: err} // PyTorch for the CPU is another package.
	}
	return err
}

// Load starts an engine for each instance, and returns once they are ready.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	p, err := newPlan(r)
	if err == nil {
		err = p.install(ctx, r.Device.UUID != "")
	}
	if err != nil {
		return nil, err
	}
	return r.Each(func(share load.Device) (infer.Runner, error) {
		own := *p
		own.device = share
		return startInstance(ctx, &own)
	})
}
