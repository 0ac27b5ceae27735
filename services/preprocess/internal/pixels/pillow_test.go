package pixels_test

import (
	"archive/zip"
	"bytes"
	"encoding/json"
	"fmt"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/opstest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// fixtures returns a reader of the files that testdata/generate.py made.
func fixtures(t testing.TB) func(name string) []byte {
	archive, err := zip.OpenReader("testdata/pillow.zip")
	require.NoError(t, err)
	t.Cleanup(func() { archive.Close() })
	return func(name string) []byte {
		data, err := fs.ReadFile(archive, name)
		require.NoError(t, err)
		return data
	}
}

func load(t testing.TB, with string) opstest.Instance {
	t.Helper()
	return opstest.Model{Op: "image", With: with}.Load(t)
}

func images(files ...[]byte) tensor.Tensor {
	return tensor.NewBytes("image", tensor.Shape{len(files)}, files)
}

func TestRefusesWhatPillowRefuses(t *testing.T) {
	read, op := fixtures(t), load(t, "{}")
	var refused []string
	require.NoError(t, json.Unmarshal(read("refused.json"), &refused))
	require.NotEmpty(t, refused)
	for _, name := range refused {
		t.Run(name, func(t *testing.T) {
			require.Regexp(t, "cut short|damaged|cannot be read", op.Failure(t, infer.InvalidInput, images(read(name))))
		})
	}
}

func TestAgreesWithPillow(t *testing.T) {
	// These are the tolerances that the docs promise, in levels of 255.
	tolerance := map[string]int{"lossless": 0, "jpeg": 0, "webp": 2}
	read := fixtures(t)
	var cases []struct {
		File, Loss, Want string
		With             json.RawMessage
		Shape            tensor.Shape
	}
	require.NoError(t, json.Unmarshal(read("cases.json"), &cases))
	require.NotEmpty(t, cases)
	worst := map[string]int{}
	for i, c := range cases {
		t.Run(fmt.Sprint(i, "-", c.File), func(t *testing.T) {
			input := images(read(c.File))
			before := bytes.Clone(input.Data)
			got := load(t, string(c.With)).Outputs(t, input)[0]
			require.Equal(t, before, input.Data, "the input was changed")
			require.Equal(t, c.Shape, got.Shape, "%s", c.With)
			difference := 0
			for i, want := range read(c.Want) {
				difference = max(difference, int(max(want, got.Data[i])-min(want, got.Data[i])))
			}
			worst[c.Loss] = max(worst[c.Loss], difference)
			require.LessOrEqual(t, difference, tolerance[c.Loss], "%s", c.With)
		})
	}
	t.Logf("largest differences in %d cases: %v", len(cases), worst)
}
