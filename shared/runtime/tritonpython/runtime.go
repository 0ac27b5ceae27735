// Package tritonpython serves the models of Triton's Python backend as they are, in the host of package python.
//
// Package modeldir has put the config's tensors and scheduling into the version, whose files lie as in the repository.
// What only the model's own process needs of it, such as control inputs and warm-up samples, the host reads from its JSON.
package tritonpython

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

const (
	// openStreams is how many requests an instance of a decoupled model has at once, unless model.yaml says otherwise.
	openStreams = 256
	// maxConfig keeps the versions of a model within its record.
	maxConfig = 192 << 10
)

// Runtime is the load.Runtime of a class TritonPythonModel.
type Runtime struct{}

var _ modeldir.TritonCompleter = Runtime{}

// options is a version's With.
type options struct {
	// Config is what initialize gets as model_config.
	Config json.RawMessage `json:"config"`
}

// Traits implements load.Runtime.
func (Runtime) Traits() modeldir.Traits {
	return modeldir.Traits{
		Name: spec.RuntimeTritonPython, Services: []spec.Service{spec.ServiceModel, spec.ServicePreprocess},
		Keys: []string{python.VersionKey}, Sessions: true, Reshapes: true, Concurrent: true,
		TritonBackends: []modeldir.TritonBackend{{Name: "python", Files: []string{"model.py"}, Streams: true}},
	}
}

// Recognize finds nothing, since the backend decides.
func (Runtime) Recognize(*modeldir.Builder) modeldir.Clue { return modeldir.Clue{} }

// CompleteTriton imports only a model that has an auto_complete_config, so a push of any other needs none of its packages.
func (Runtime) CompleteTriton(ctx context.Context, b *modeldir.Builder, config json.RawMessage) (json.RawMessage, error) {
	if err := python.ChooseVersion(b); err != nil {
		return nil, err
	}
	completes := slices.ContainsFunc(b.Dir.Names(), func(name string) bool {
		if path.Ext(name) != ".py" {
			return false
		}
		source, _ := fs.ReadFile(b.Dir, name) // Whoever stores the file reports why it cannot be read.
		return bytes.Contains(source, []byte("def auto_complete_config"))
	})
	if !completes {
		return nil, nil
	}
	if b.NoCode {
		b.LeaveUnchecked("its config is completed by importing " + b.Entry)
		return nil, nil
	}
	folder := subfolder{b.Dir, packagesFolder(b.Dir, b.Entry)}
	return python.Triton{Config: config, Requirements: pyenv.Requirements{Folder: folder, Python: b.Python}}.Complete(ctx, b)
}

// Describe keeps the config for the model's code.
func (Runtime) Describe(_ context.Context, b *modeldir.Builder) error {
	config := b.TritonConfig
	if config == nil {
		return &spec.FieldError{Path: []string{"runtime"}, Message: fmt.Sprintf(
			"runtime %s needs `extends: config.pbtxt`, and `backend: \"python\"` in that file", b.Runtime)}
	}
	if b.Streaming != config.Decoupled || (b.Sequence != nil) != (config.Sequences != nil) {
		return errors.New("config.pbtxt alone says whether this model streams or has sequences, since its code reads that; change it there")
	}
	if b.Declares("batch", "pad") {
		return &spec.FieldError{Path: []string{"batch", "pad"}, Message: "batch.pad does not apply to a model whose requests are not joined; set allow_ragged_batch"}
	}
	if _, packed := config.Parameters["EXECUTION_ENV_PATH"]; packed {
		b.Ignore("EXECUTION_ENV_PATH (packages come from a requirements.txt)")
	}
	text, err := config.JSON(b.Model)
	if err != nil {
		return err
	}
	if len(text) > maxConfig {
		return fmt.Errorf("the config takes %d bytes as JSON; the limit is %d, so move long parameters into files", len(text), maxConfig)
	}
	b.With, _ = json.Marshal(options{Config: text}) // It is valid JSON.
	b.Triton.Ragged = config.Ragged
	switch {
	case b.IsUnchecked():
		return nil
	case len(b.Inputs)+len(b.Outputs) == 0:
		return errors.New("the model has no inputs and no outputs; list them in config.pbtxt, or add them in auto_complete_config")
	}
	return b.RequireCompleteSignature()
}

// Prepare builds the model's environment.
func (Runtime) Prepare(ctx context.Context, r load.Request) error {
	_, err := pyenv.Interpreter(ctx, requirements(r), r.Log)
	return err
}

// Load starts a child process for each instance.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	v := r.Version
	var with options
	if err := json.Unmarshal(v.With, &with); err != nil {
		return nil, fmt.Errorf("reading the config of %v: %w", v, err)
	}
	host := python.Triton{Config: with.Config, Version: v.Number, Instance: -1, Concurrency: max(v.Concurrency, 1), Requirements: requirements(r)}
	if v.Streaming && v.Sequence == nil {
		host.Concurrency = cmp.Or(v.Concurrency, max(openStreams, v.Triton.MaxBatchSize))
		host.Gathers = v.Triton.Merges && v.Triton.MaxBatchSize > 1
	}
	return r.Each(func(share load.Device) (infer.Runner, error) {
		host.Instance++
		instance, err := host.Load(ctx, r, share)
		if err != nil {
			return nil, err
		}
		return &runner{Runner: instance, version: v, paces: v.Streaming && !host.Gathers}, nil
	})
}

// WriteConfig writes a line of JSON with what jetinfer.testing needs to load a version, and nothing for one of another runtime.
func WriteConfig(w io.Writer, v *spec.Version) error {
	if !v.TakesLists() {
		return nil
	}
	var with options
	if err := json.Unmarshal(v.With, &with); err != nil {
		return err
	}
	return json.NewEncoder(w).Encode(map[string]any{"version": v.Number, "entry": v.Entry, "config": with.Config})
}

func requirements(r load.Request) pyenv.Requirements {
	dir := filepath.Join(r.Dir, packagesFolder(os.DirFS(r.Dir), r.Version.Entry))
	return pyenv.Requirements{Dir: dir, For: r.Dir, Python: r.Version.Python}
}

// packagesFolder is the entry's own folder if that lists packages, and otherwise the model's.
func packagesFolder(files fs.FS, entry string) string {
	for _, list := range []string{"requirements.txt", "pyproject.toml"} {
		if _, err := fs.Stat(files, path.Join(path.Dir(entry), list)); err == nil {
			return path.Dir(entry)
		}
	}
	return "."
}

// subfolder is the pyenv.Folder of what is below dir.
type subfolder struct {
	files *modeldir.FileSet
	dir   string
}

func (s subfolder) Open(name string) (fs.File, error) { return s.files.Open(path.Join(s.dir, name)) }

func (s subfolder) Names() (names []string) {
	for _, name := range s.files.Names() {
		if below, inside := strings.CutPrefix(name, s.dir+"/"); inside || s.dir == "." {
			names = append(names, below)
		}
	}
	return names
}
