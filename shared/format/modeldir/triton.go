package modeldir

import (
	"cmp"
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir/internal/triton"
)

const tritonName = "config.pbtxt"

// tritonModel is a model of a Triton repository. Its config.pbtxt is put into the keys of model.yaml, and built as those are.
type tritonModel struct {
	*triton.Config
	// file is the config.pbtxt, or the model's folder if it has none.
	file   string
	ignore func(what string)
}

func (t *tritonModel) at(line int) position { return position{t.file, line} }

// tritonFile returns the config.pbtxt that lies directly in the layer's folder.
func (l layer) tritonFile() (entry, bool) {
	if i := slices.IndexFunc(l.files, func(e entry) bool { return e.name == tritonName }); i >= 0 {
		return l.files[i], true
	}
	return entry{}, false
}

func (l layout) hasYAML() bool {
	return l.top.config != nil || slices.ContainsFunc(l.versions, func(version layer) bool { return version.config != nil })
}

// readTriton reads the model's config.pbtxt, and leaves the versions that its policy serves.
func (d *draft) readTriton() (*tritonModel, error) {
	t := &tritonModel{file: d.layout.top.dir, ignore: d.ignore}
	var data []byte
	var err error
	if file, ok := d.layout.top.tritonFile(); ok {
		t.file = file.path
		data, err = readConfigFile(file.path)
		if err != nil {
			return nil, err
		}
	} else if d.topConfig.Extends != "" {
		return nil, d.top.locate(failf(at("extends"), "names %s, which is not in the model's folder", tritonName))
	} else if err := d.reportMisplacedConfig(); err != nil {
		return nil, err
	}
	t.Config, err = triton.Parse(unixLines(charset.Convert(data)), d.resolveBackend)
	if err != nil {
		return nil, t.locate(err)
	}
	for _, path := range t.Ignored {
		d.ignore(path)
	}
	if t.Name != "" && t.Name != d.name {
		d.ignore(fmt.Sprintf("name %q (the folder's name is served)", t.Name))
	}
	d.layout.top.files = slices.DeleteFunc(d.layout.top.files, func(e entry) bool { return e.name == tritonName })
	d.layout.versions, err = t.served(d.layout)
	return t, err
}

// reportMisplacedConfig names a config.pbtxt in a version's folder, where Triton does not read it either.
// A version that has other files may still be served from those.
func (d *draft) reportMisplacedConfig() error {
	for _, version := range d.layout.versions {
		file, found := version.tritonFile()
		if !found {
			continue
		}
		if len(version.files) == 1 {
			return fmt.Errorf("%s is not read there; move it up into %s", file.path, d.layout.top.dir)
		}
		d.ignore(fmt.Sprintf("%d/%s (to use it, move it up into the model's folder)", version.number, tritonName))
	}
	return nil
}

// served applies the version policy.
func (t *tritonModel) served(l layout) ([]layer, error) {
	// Git keeps no empty folders, and an ensemble's versions are nothing else.
	needsFolders := t.Backend != triton.Ensemble
	if len(l.misnamed) > 0 && needsFolders && l.versions[0].dir == l.top.dir {
		return nil, misnamedVersion(l.misnamed[0])
	}
	for _, e := range l.misnamed {
		// Passing over a number that is too high would serve an older model than Triton does.
		if e.name[0] != '0' {
			return nil, misnamedVersion(e)
		}
		t.ignore(fmt.Sprintf("folder %s/ (versions start at 1, without leading zeros)", e.name))
	}
	switch policy := t.Versions; {
	case policy.All:
		return l.versions, nil
	case policy.Latest > 0:
		return l.versions[max(0, len(l.versions)-policy.Latest):], nil
	}
	var versions []layer
	for _, number := range t.Versions.Specific {
		switch i := slices.IndexFunc(l.versions, func(version layer) bool { return version.number == number }); {
		case i >= 0:
			versions = append(versions, l.versions[i])
		case needsFolders || number > maxVersion:
			return nil, t.at(t.Line("version_policy")).errorf("version_policy names version %d, but there is no folder %[1]d/", number)
		default:
			versions = append(versions, layer{number: number, dir: l.top.dir})
		}
	}
	return versions, nil
}

// extend lays b's keys from model.yaml over those from config.pbtxt.
func (t *tritonModel) extend(ctx context.Context, b *Builder, folder layer) error {
	runtime := spec.RuntimeONNX
	if t.Backend == triton.Ensemble {
		runtime = spec.RuntimeEnsemble
	}
	var err error
	var keys []pair
	reader, _ := b.draft.readers.serving(t.Served.Name)
	switch chosen, _ := b.doc.root.find("runtime"); {
	case runtime == spec.RuntimeEnsemble:
		keys, err = t.ensembleKeys()
	case reader != nil && (chosen.value == nil || chosen.value.text == string(reader.Traits().Name)):
		runtime = reader.Traits().Name
		t, keys, err = t.backendKeys(ctx, b, reader, folder)
	case chosen.value != nil && chosen.value.text != string(spec.RuntimeONNX):
		keys = t.modelKeys(t.Inputs, t.Outputs, t.MaxBatchSize > 0)
		if t.Sequences != nil {
			err = t.at(t.Line("sequence_batching")).errorf("%s", triton.StatefulElsewhere)
		}
	default:
		b.Entry, err = t.findEntry(b, folder)
		if err == nil {
			keys, err = t.onnxKeys(b)
		}
		_, decided := b.doc.root.find("gpu")
		b.guessGPU = t.GPU && !decided
	}
	if err != nil {
		return err
	}
	if cache := t.at(t.Line("response_cache")); t.Cache {
		keys = append(keys, cache.key("cache", cache.scalar(true)))
	}
	start := t.at(t.Line("platform", "backend"))
	root := start.mapping(append(keys, start.key("runtime", start.scalar(runtime)))...)
	version := b.doc.version
	b.doc = document{root: root, origin: t.file}.overriddenBy(b.doc)
	b.doc.version, b.Triton = version, t.forClients()
	_, batches := b.doc.root.find("batch")
	b.Triton.Merges = t.Queue.Given || batches && !b.doc.fromTriton("batch")
	return nil
}

func (t *tritonModel) forClients() *spec.Triton {
	kept := &spec.Triton{MaxBatchSize: t.MaxBatchSize, Formats: map[string]string{}}
	kept.Levels = spec.Levels{Count: t.Queue.Levels, Default: t.Queue.DefaultLevel}
	for _, input := range t.Inputs {
		if input.Format != "" {
			kept.Formats[input.Name] = input.Format
		}
	}
	return kept
}

// findEntry returns the ONNX file of a version, or says what the model needs in its place.
func (t *tritonModel) findEntry(b *Builder, folder layer) (string, error) {
	if t.Backend != "" && t.Backend != triton.ONNX {
		return "", t.at(t.Line("backend", "platform")).errorf("%s", unsupported(t.Backend))
	}
	wanted := path.Clean(cmp.Or(t.Filename, onnxEntry))
	if backend := backendOf(wanted); backend != "" && t.Backend == "" {
		return "", t.at(t.Line("default_model_filename")).errorf("%s", unsupported(backend))
	}
	// A model with weights in other files may be a folder.
	for _, name := range []string{wanted, wanted + "/" + onnxEntry} {
		if b.Dir.Has(name) {
			return name, nil
		}
	}
	for _, name := range b.Dir.Names() {
		if backend := backendOf(name); backend != "" && t.Backend == "" {
			return "", fmt.Errorf("%v: %s", b.Dir.byName[name], unsupported(backend))
		}
	}
	if found := b.onnxCandidates(); len(found) == 1 && t.Filename == "" {
		return found[0], nil
	}
	return "", t.at(t.Line("default_model_filename", "backend", "platform")).errorf("there is no %s in %s", wanted, folder.dir)
}

// backendOf names the backend, other than ONNX Runtime, that Triton would choose for a file.
func backendOf(file string) string {
	first, _, _ := strings.Cut(file, "/")
	return map[string]string{
		"model.plan": "tensorrt", "model.pt": "pytorch", "model.py": "python", "model.savedmodel": "tensorflow",
		"model.graphdef": "tensorflow", "model.xml": "openvino", "model.dali": "dali",
	}[first]
}

func unsupported(backend string) string {
	advice := cmp.Or(map[string]string{
		"tensorrt":   `serve the ONNX file that the engine was built from, as model.onnx with backend: "onnxruntime"`,
		"tensorflow": "convert the model with `python -m tf2onnx.convert --saved-model model.savedmodel --output model.onnx` (or --graphdef), " + `and set backend: "onnxruntime" in place of the platform`,
	}[backend], "export the model to ONNX, or call it from a Python class")
	if backend == "python" {
		advice = "rewrite TritonPythonModel as a class Model with predict, and add a " + configName
	}
	return "Triton's " + strconv.Quote(backend) + " backend is not supported; " + advice
}
