package modeldir_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/protobuf/encoding/protowire"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

var readers = runtimes.Readers()

// signature takes lines 1 and 2 of a Python model's file.
const signature = `inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]
outputs: [{name: y, datatype: FP32, shape: [-1, 3]}]
`

// tree gives the content of files by their paths.
type tree map[string]string

// python is a Python model called m.
func python(yaml string) tree { return tree{"m/model.py": "", "m/model.yaml": yaml} }

func (files tree) writeTo(t testing.TB, dir string) string {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	}
	return dir
}

func (files tree) write(t testing.TB) string { return files.writeTo(t, t.TempDir()) }

func load(t *testing.T, dir string) []modeldir.Folder {
	t.Helper()
	folders, err := modeldir.Load(t.Context(), dir, readers, nil, modeldir.Options{})
	require.NoError(t, err)
	return folders
}

// version loads the highest version of the only model.
func (files tree) version(t *testing.T) *spec.Version {
	t.Helper()
	folders := load(t, files.write(t))
	require.Len(t, folders, 1)
	return folders[0].Model.Latest()
}

// failure is Load's error, with paths relative to dir.
func failure(t *testing.T, dir string, opts modeldir.Options) string {
	t.Helper()
	folders, err := modeldir.Load(t.Context(), dir, readers, nil, opts)
	require.Error(t, err)
	require.Empty(t, folders)
	return strings.ReplaceAll(err.Error(), dir+"/", "")
}

func (files tree) failure(t *testing.T) string {
	t.Helper()
	return failure(t, files.write(t), modeldir.Options{})
}

func modelNames(folders []modeldir.Folder) (names []string) {
	for _, folder := range folders {
		names = append(names, folder.Model.Name)
	}
	return names
}

func filePaths(v *spec.Version) (paths []string) {
	for _, file := range v.Files {
		paths = append(paths, file.Path)
	}
	return paths
}

func fp32(name string, shape ...int) tensor.Info {
	return tensor.Info{Name: name, Datatype: tensor.FP32, Shape: append(tensor.Shape{}, shape...)}
}

// onnxFile encodes a model from FP32 x to FP32 y and z, all of one shape, with the field numbers of onnx.proto.
func onnxFile(shape tensor.Shape, externalWeights ...string) string {
	nested := func(number protowire.Number, parts ...string) string {
		return string(protowire.AppendString(protowire.AppendTag(nil, number, protowire.BytesType), strings.Join(parts, "")))
	}
	integer := func(number protowire.Number, value int) string {
		return string(protowire.AppendVarint(protowire.AppendTag(nil, number, protowire.VarintType), uint64(value)))
	}
	var dims []string
	for _, dim := range shape {
		size := integer(1, dim)
		if dim == -1 {
			size = nested(2, "n")
		}
		dims = append(dims, nested(1, size))
	}
	kind := nested(2, nested(1, integer(1, 1), nested(2, dims...)))
	graph := []string{nested(11, nested(1, "x"), kind), nested(12, nested(1, "y"), kind), nested(12, nested(1, "z"), kind)}
	for _, file := range externalWeights {
		graph = append(graph, nested(5, nested(8, "w"), nested(13, nested(1, "location"), nested(2, file)), integer(14, 1)))
	}
	return integer(1, 10) + nested(7, graph...)
}

func dynamicONNX() string { return onnxFile(tensor.Shape{-1, 4}) }
