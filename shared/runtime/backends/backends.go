// Package backends serves the models of Triton's pytorch and fil backends, with Python classes of our own.
// A config.pbtxt gives their signatures, so a push runs none of their code and installs nothing.
package backends

import (
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

//go:embed classes/jetinfer_backends/*.py
var classes embed.FS

func traits(name spec.Runtime, backend modeldir.TritonBackend) modeldir.Traits {
	return modeldir.Traits{
		Name: name, Services: []spec.Service{spec.ServiceModel, spec.ServicePreprocess},
		Keys: []string{python.VersionKey}, Reshapes: true, TritonBackends: []modeldir.TritonBackend{backend},
	}
}

// describe checks what all backends need, and keeps as the version's With the settings that read takes from the config's parameters.
func describe(b *modeldir.Builder, read func(*parameters) any) (err error) {
	if b.TritonConfig == nil {
		return fmt.Errorf("runtime %s is chosen by the backend in a config.pbtxt, which a model.yaml must name with `extends`", b.Runtime)
	}
	if len(b.Inputs) == 0 || len(b.Outputs) == 0 {
		return fmt.Errorf("config.pbtxt must list the inputs and outputs, since %s does not describe them", b.Entry)
	}
	if err := b.RequireCompleteSignature(); err != nil {
		return err
	}
	p := &parameters{left: maps.Clone(b.TritonConfig.Parameters)}
	settings := read(p)
	if p.err != nil {
		return p.err
	}
	for _, key := range slices.Sorted(maps.Keys(p.left)) {
		b.Ignore("parameters." + key)
	}
	b.With, err = json.Marshal(settings)
	if err != nil {
		return err
	}
	return python.ChooseVersion(b)
}

// parameters are those of a config that have not been read yet, and the first mistake in the others.
type parameters struct {
	left map[string]string
	err  error
}

// parameter returns the value of a key, or otherwise if the config has none. kind says what parse takes.
func parameter[T any](p *parameters, key, kind string, otherwise T, parse func(string) (T, error)) T {
	text := strings.TrimSpace(p.left[key])
	delete(p.left, key)
	if text == "" {
		return otherwise
	}
	value, err := parse(text)
	if err != nil && p.err == nil {
		p.err = fmt.Errorf("config.pbtxt: the parameter %s is %.80q; it must be %s", key, text, kind)
	}
	return value
}

func (p *parameters) flag(key string, otherwise bool) bool {
	return parameter(p, key, "true or false", otherwise, func(text string) (bool, error) {
		text = strings.ToLower(text)
		if text == "on" || text == "off" {
			return text == "on", nil
		}
		return strconv.ParseBool(text)
	})
}

// threads is 0 where the config leaves their number to the CPUs.
func (p *parameters) threads(key string) int {
	return max(parameter(p, key, "a whole number", 0, strconv.Atoi), 0)
}

// shipped returns the class of a module. Its load gets the version's settings, file and tensors, and its share of the CPUs.
func shipped(r load.Request, module string, requirements pyenv.Requirements) (python.Shipped, error) {
	requirements.Dir, requirements.Python = r.Dir, r.Version.Python
	files, _ := fs.Sub(classes, "classes") // The name is valid.
	// These are not a request's parameters, so the limit on those does not apply.
	given, err := json.Marshal(struct {
		Settings json.RawMessage `json:"settings"`
		File     string          `json:"file"`
		Inputs   []tensor.Info   `json:"inputs"`
		Outputs  []tensor.Info   `json:"outputs"`
		CPUs     int             `json:"cpus"`
	}{r.Version.With, r.Version.Entry, r.Version.Inputs, r.Version.Outputs, max(1, runtime.GOMAXPROCS(0)/r.Instances())})
	return python.Shipped{
		Files: files, Module: "jetinfer_backends." + module, Class: "Model", Requirements: requirements, Parameters: infer.Parameters(given),
	}, err
}
