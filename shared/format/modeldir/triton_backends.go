package modeldir

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir/internal/triton"
)

type (
	// TritonBackend is one of Triton's backends, as a runtime that serves it lists it in its Traits.
	TritonBackend = triton.Backend
	// TritonConfig is a config.pbtxt.
	TritonConfig = triton.Config
)

// TritonCompleter is a Reader whose models may complete their own config.pbtxt.
type TritonCompleter interface {
	// CompleteTriton is called before Describe, with b.Dir and b.Entry set. It takes and returns the config as
	// TritonConfig.JSON has it, and returns nil to leave it as it is.
	CompleteTriton(ctx context.Context, b *Builder, config json.RawMessage) (json.RawMessage, error)
}

const (
	tritonPythonEntry = "model.py"
	requirementsName  = "requirements.txt"
)

var ownClass = regexp.MustCompile(`\bclass\s+Model\b`)

// Ignore adds a setting that has no effect to the push's one warning.
func (b *Builder) Ignore(what string) { b.draft.ignore(what) }

// serving returns the runtime that serves a backend. It is nil if none does, and for ONNX, which this package knows itself.
func (rs Readers) serving(backend string) (Reader, TritonBackend) {
	for _, reader := range rs {
		for _, served := range reader.Traits().TritonBackends {
			if served.Name == backend {
				return reader, served
			}
		}
	}
	return nil, TritonBackend{}
}

// resolveBackend is the triton.Resolver of a model. As in Triton, a config that names no backend leaves that to the files.
func (d *draft) resolveBackend(backend, filename string) TritonBackend {
	names := []string{filename}
	if filename == "" {
		names = nil
		for _, file := range slices.Concat(d.layout.versions[len(d.layout.versions)-1].files, d.layout.top.files) {
			names = append(names, file.name)
		}
	}
	if backend == "" && !slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, onnxEntry) }) {
		for _, name := range names {
			// A model.py beside another backend's file is that one's helper.
			if found := backendOf(name); found != "" && (backend == "" || backend == triton.Python) {
				backend = found
			}
		}
	}
	reader, served := d.readers.serving(backend)
	if chosen := d.topConfig.Runtime; reader != nil && chosen != "" && chosen != reader.Traits().Name {
		return TritonBackend{}
	}
	return served
}

// backendKeys is for a version that the runtime of t.Served serves. It returns the config as completed for that version.
func (t *tritonModel) backendKeys(ctx context.Context, b *Builder, reader Reader, folder layer) (*tritonModel, []pair, error) {
	prefix := ""
	if t.Served.Name == triton.Python {
		prefix = t.keepLayout(b, folder)
	}
	wanted := t.Served.Files
	if t.Filename != "" {
		wanted = []string{path.Clean(t.Filename)}
	}
	i := slices.IndexFunc(wanted, func(name string) bool { return b.Dir.Has(prefix + name) })
	if i < 0 {
		return nil, nil, t.at(t.Line("default_model_filename", "backend", "platform")).errorf("there is no %s in %s", strings.Join(wanted, " or "), folder.dir)
	}
	b.Entry, b.modelFiles = prefix+wanted[i], []string{prefix + wanted[i]}
	if completer, ok := reader.(TritonCompleter); ok {
		config, err := t.completeBy(ctx, b, completer)
		if err != nil {
			return nil, nil, t.locate(err)
		}
		completed := *t
		completed.Config, t = config, &completed
	}
	_, decided := b.doc.root.find("gpu")
	// Most Python models that name no device are tokenizers and the like, which must not take a share of one.
	b.guessGPU = t.GPU && !decided && !t.Served.ChoosesDevice && (t.Served.Name != triton.Python || t.NamesGPU)
	b.TritonConfig = t.Config
	if t.Served.Name == TritonVLLM {
		keys, err := t.vllmKeys(b)
		return t, keys, err
	}
	keys := t.modelKeys(t.Inputs, t.Outputs, t.MaxBatchSize > 0)
	if t.Served.Name == triton.Python {
		b.modelFiles, keys = b.Dir.Names(), t.sessionKeys(keys)
	}
	return t, keys, nil
}

func (t *tritonModel) completeBy(ctx context.Context, b *Builder, completer TritonCompleter) (*triton.Config, error) {
	config, err := t.JSON(b.Model)
	if err != nil {
		return nil, err
	}
	config, err = completer.CompleteTriton(ctx, b, config)
	if err != nil || config == nil {
		return t.Config, err
	}
	return t.Complete(config)
}

// locate puts the file before a mistake in it.
func (t *tritonModel) locate(err error) error {
	if mistake, ok := errors.AsType[*triton.Error](err); ok {
		return t.at(mistake.Line).errorf("%s", mistake.Message)
	}
	return err
}

// sessionKeys adds what makes requests run only once, and so never in a merged run.
func (t *tritonModel) sessionKeys(keys []pair) []pair {
	if t.Decoupled {
		p := t.at(t.Line("model_transaction_policy"))
		keys = append(keys, p.key("streaming", p.scalar(true)))
	}
	if s := t.Sequences; s != nil {
		p := t.at(t.Line("sequence_batching"))
		keys = append(keys, p.key("sequence", p.mapping(p.key("idle", p.scalar(min(s.Idle, day))), p.key("max_open", p.scalar(min(s.Open, mostOpen))))))
	}
	return slices.DeleteFunc(keys, func(key pair) bool { return key.key == "batch" && (t.Decoupled || t.Sequences != nil) })
}

// keepLayout leaves a version's files in their folder, and the config beside that, since code finds both by their paths. It returns that folder.
func (t *tritonModel) keepLayout(b *Builder, folder layer) (prefix string) {
	top, own := b.draft.layout.top, slices.Clone(folder.files)
	if folder.dir != top.dir {
		prefix = strconv.Itoa(folder.number) + "/"
	}
	for i := range own {
		own[i].name = prefix + own[i].name
	}
	if t.file != top.dir {
		own = append(own, entry{name: tritonName, path: t.file})
	}
	b.Dir = newFileSet(b.Dir.ctx, b.Dir.hub, top.files, own)
	return prefix
}

// isTritonPython reports whether some version's model.py was written for Triton.
func (l layout) isTritonPython() bool {
	return l.hasCode(func(source []byte) bool {
		return bytes.Contains(source, []byte("class TritonPythonModel")) && !bytes.Contains(source, []byte("class Model"))
	})
}

// isOwnPython reports whether some version's model.py has a class Model that predicts, and no model.onnx is there for Triton to serve.
func (l layout) isOwnPython() bool {
	hasONNX := slices.ContainsFunc(l.versions, func(version layer) bool {
		return slices.ContainsFunc(version.files, func(file entry) bool { return strings.HasPrefix(file.name, onnxEntry) })
	})
	return !hasONNX && l.hasCode(func(source []byte) bool {
		return ownClass.Match(source) && bytes.Contains(source, []byte("def predict"))
	})
}

// hasCode reports whether some version's model.py matches.
func (l layout) hasCode(matches func(source []byte) bool) bool {
	return slices.ContainsFunc(append([]layer{l.top}, l.versions...), func(folder layer) bool {
		return slices.ContainsFunc(folder.files, func(file entry) bool {
			if file.name != tritonPythonEntry {
				return false
			}
			source, _ := os.ReadFile(file.path) // Whoever stores the file reports why it cannot be read.
			return matches(source)
		})
	})
}

// addRequirements gives a Python model of a Triton repository the list at the top of that, unless it has its own.
// Triton's models share the packages of one image, so that is where their authors keep it.
func (s *scanner) addRequirements() error {
	has := func(folder layer, names ...string) bool {
		return slices.ContainsFunc(folder.files, func(e entry) bool { return slices.Contains(names, e.name) })
	}
	_, configured := s.top.tritonFile()
	isPython := slices.ContainsFunc(s.versions, func(version layer) bool { return has(version, tritonPythonEntry) })
	ofTriton := configured && isPython && !s.hasYAML() || s.isTritonPython()
	if has(s.top, requirementsName, "pyproject.toml") || !ofTriton {
		return nil
	}
	around := s.surroundings()
	if !around.evident && around.name != "model_repository" || around.root().dir == "" {
		return nil
	}
	above := around.root()
	entries, _ := above.list(above.dir) // A folder that cannot be read has no list, and the import says what is missing.
	i := slices.IndexFunc(entries, func(e entry) bool { return e.name == requirementsName && !e.isDir() })
	if i < 0 {
		return nil
	}
	s.top.files = append(s.top.files, entries[i])
	return cmp.Or(entries[i].err, above.admit(entries[i]))
}

// inVersion returns a file's name without the folder that keepLayout has left it in.
func inVersion(v *spec.Version, file string) string {
	if v.Triton == nil {
		return file
	}
	return strings.TrimPrefix(file, fmt.Sprint(v.Number)+"/")
}
