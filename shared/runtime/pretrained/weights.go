package pretrained

import (
	"archive/zip"
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

const (
	getAgain = "copy, download or save it again"
	// maxHeader is the format's own limit for the head of a safetensors file.
	maxHeader = 100_000_000
)

var (
	// onnxFiles and torchFiles are in the order of preference. Other exports are quantised or tuned for one CPU.
	onnxFiles  = []string{"onnx/model.onnx", "model.onnx"}
	torchFiles = []string{"model.safetensors", "model.safetensors.index.json", "pytorch_model.bin", "pytorch_model.bin.index.json"}
	// weightSuffixes are those of weights in any format, and of a trainer's state.
	weightSuffixes = []string{
		".safetensors", ".bin", ".index.json", ".onnx", ".onnx_data", ".onnx.data", ".pt", ".pth", ".ckpt", ".h5", ".msgpack", ".ot", ".gguf", ".tflite", ".mlmodel",
	}
	// settingSuffixes are those of configs and vocabularies.
	settingSuffixes = []string{".json", ".txt", ".model", ".spm", ".codes", ".tiktoken"}
)

func isONNX(name string) bool { return strings.EqualFold(path.Ext(name), ".onnx") }

func hasSuffix(name string, suffixes []string) bool {
	return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(name, suffix) })
}

// firstOf returns the path of the first of the names that is a file in dir, or "".
func (f *folder) firstOf(dir string, names ...string) string {
	for _, name := range names {
		if f.b.Dir.Has(path.Join(dir, name)) {
			return path.Join(dir, name)
		}
	}
	return ""
}

// chooseWeights takes the ONNX file if the class can run it, and else one format of PyTorch's.
func (f *folder) chooseWeights() error {
	export, own := f.firstOf(f.Folder, onnxFiles...), f.firstOf(f.Folder, torchFiles...)
	var named string
	if err := f.b.Decode(weightsKey, &named); err != nil {
		return err
	}
	switch named = path.Clean(named); {
	case named == ".":
	case !f.b.Dir.Has(named):
		return unknownChoice(weightsKey, named, slices.DeleteFunc(f.b.Dir.Names(), func(name string) bool { return !hasSuffix(name, weightSuffixes) }))
	case isONNX(named):
		export, own = named, ""
	case path.Dir(named) == f.Folder && slices.Contains(torchFiles, path.Base(named)):
		export, own = "", named
	default:
		return mistake(weightsKey, "is %q; it must be an ONNX file, or one of %s", named, strings.Join(torchFiles, ", "))
	}
	var obstacle string
	if export != "" {
		var err error
		obstacle, err = f.takeExport(export)
		if err != nil {
			return err
		}
	}
	switch {
	case f.Weights != "":
	case own != "":
		if err := f.takeTorch(own); err != nil {
			return err
		}
	case export != "":
		return fmt.Errorf("%s cannot be used, since %s; use PyTorch's weights, or set `runtime: onnx` to serve its tensors", export, obstacle)
	default:
		return fmt.Errorf("the model has no weights: expected %s or %s; `%s` in model.yaml names another ONNX file",
			strings.Join(torchFiles, ", "), onnxFiles[0], weightsKey)
	}
	for _, l := range f.Layers {
		if l.Weights != "" {
			f.weights = append(f.weights, l.Weights)
		}
	}
	return f.checkLocalFiles()
}

// takeExport chooses an ONNX file, or says what is in the way.
func (f *folder) takeExport(name string) (obstacle string, err error) {
	if f.kind.onnxOutputs == nil {
		return "a model of kind " + f.Kind + " runs only on PyTorch", nil
	}
	if i := slices.IndexFunc(f.Layers, func(l layer) bool { return path.Ext(l.Weights) == ".bin" }); i >= 0 {
		return "only PyTorch reads " + f.Layers[i].Weights, nil
	}
	local, err := f.b.Dir.LocalPath(name)
	if err != nil {
		return "", err
	}
	if err := checkWhole(local); err != nil {
		return "", fmt.Errorf("%s %w", name, err)
	}
	model, err := onnxfile.Read(local)
	if err != nil {
		return "", fmt.Errorf("%w; %s", err, getAgain)
	}
	given := []string{"input_ids", "attention_mask", "token_type_ids", "position_ids"}
	if f.kind.media == imageType {
		given = []string{"pixel_values"}
	}
	for _, input := range model.Inputs {
		if !slices.Contains(given, input.Name) {
			return fmt.Sprintf("it takes %q", input.Name), nil
		}
		if f.kind.media == "" && len(input.Shape) > 1 && input.Shape[1] != -1 {
			return fmt.Sprintf("it takes only texts of %d tokens", input.Shape[1]), nil
		}
	}
	if !slices.ContainsFunc(model.Outputs, func(info tensor.Info) bool { return slices.Contains(f.kind.onnxOutputs, info.Name) }) {
		return "it has no output " + strings.Join(f.kind.onnxOutputs, " or "), nil
	}
	f.Weights, f.weights = name, []string{name}
	for _, external := range model.ExternalFiles {
		f.weights = append(f.weights, path.Join(path.Dir(name), external))
	}
	return "", nil
}

func (f *folder) takeTorch(name string) error {
	f.Weights, f.weights = name, []string{name}
	if path.Ext(name) != ".json" {
		return nil
	}
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	if err := readJSON(f.b.Dir, name, &index); err != nil {
		return err
	}
	for _, shard := range slices.Compact(slices.Sorted(maps.Values(index.Shards))) {
		f.weights = append(f.weights, path.Join(f.Folder, shard))
	}
	return nil
}

// checkLocalFiles finds a copy that ended early. A source's files are checked against their digests when they are fetched.
func (f *folder) checkLocalFiles() error {
	for _, name := range f.weights {
		if !f.b.Dir.Has(name) {
			return fmt.Errorf("%s needs %s, which is missing; copy the whole folder", f.Weights, name)
		}
		if !f.b.Dir.IsLocal(name) {
			continue
		}
		local, _ := f.b.Dir.LocalPath(name) // It exists, and is local.
		if err := checkWhole(local); err != nil {
			return fmt.Errorf("%s %w", name, err)
		}
	}
	name := path.Join(f.Folder, "tokenizer.json")
	if !f.b.Dir.IsLocal(name) {
		return nil
	}
	if info, err := f.b.Dir.Stat(name); err != nil || info.Size() > maxConfigSize {
		return err
	}
	return readJSON(f.b.Dir, name, &struct{}{})
}

// checkWhole has errors that go on from the file's name.
func checkWhole(local string) error {
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	return checkContent(file, info.Size(), path.Ext(local))
}

func checkContent(file io.ReaderAt, size int64, extension string) error {
	head := make([]byte, 64)
	n, _ := file.ReadAt(head, 0) // What cannot be read fails below, or when the file is stored.
	var err error
	switch head = head[:n]; {
	case bytes.HasPrefix(head, []byte("version https://git-lfs")):
		return errors.New("is only a pointer to the weights; run `git lfs pull` in its folder")
	case size == 0:
		err = errors.New("it is empty")
	case extension == ".safetensors":
		err = checkSafetensors(file, head, size)
	case extension == ".bin" && bytes.HasPrefix(head, []byte("PK")):
		_, err = zip.NewReader(file, size)
	}
	if err != nil {
		return fmt.Errorf("is damaged or cut short (%w); %s", err, getAgain)
	}
	return nil
}

// checkSafetensors compares the size with what the header promises. The file is the header's length, that JSON, and the data.
func checkSafetensors(file io.ReaderAt, head []byte, size int64) error {
	const prefix = 8
	if len(head) < prefix || binary.LittleEndian.Uint64(head) > uint64(min(maxHeader, size-prefix)) {
		return errors.New("it has no whole header")
	}
	length := int64(binary.LittleEndian.Uint64(head))
	var tensors map[string]struct {
		Offsets [2]int64 `json:"data_offsets"`
	}
	if err := json.NewDecoder(io.NewSectionReader(file, prefix, length)).Decode(&tensors); err != nil {
		return err
	}
	var end int64
	for _, t := range tensors {
		end = max(end, t.Offsets[1])
	}
	if data := size - prefix - length; data != end {
		return fmt.Errorf("it has %d bytes of weights, not %d", data, end)
	}
	return nil
}

func (f *folder) weightBytes() (sum int64) {
	for _, name := range f.weights {
		if info, err := f.b.Dir.Stat(name); err == nil {
			sum += info.Size()
		}
	}
	return sum
}

// needs leaves out other weights. Of a source it takes only what the libraries read, and code only if that is trusted.
func (f *folder) needs(name string) bool {
	top, _, nested := strings.Cut(name, "/")
	switch {
	case slices.Contains(f.weights, name) || name == f.b.WarmupFile():
		return true
	case hasSuffix(name, weightSuffixes) || nested && (strings.HasPrefix(top, "checkpoint-") || top == "runs"):
		return false
	case f.b.Dir.IsLocal(name):
		return true
	case path.Ext(name) == ".py" || name == "requirements.txt": // To install a package is to run it.
		return f.Trusted
	}
	return path.Dir(name) == f.Folder && hasSuffix(name, settingSuffixes)
}
