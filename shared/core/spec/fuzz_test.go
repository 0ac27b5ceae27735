package spec_test

import (
	"encoding/json"
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func FuzzSize(f *testing.F) {
	for _, text := range []string{"64MiB", "1.5 gb", "1_000", "9223372036854775807", "99999999999TiB", "-1", "1\u212ab"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		size, ok := spec.ParseSize(text)
		if !ok || size == math.MaxInt64 {
			return
		}
		require.GreaterOrEqual(t, size, spec.Size(0))
		again, ok := spec.ParseSize(strings.TrimSuffix(size.String(), " bytes"))
		require.True(t, ok)
		require.Equal(t, size, again)
	})
}

// A name that passes is safe in a path and in a subject.
func FuzzName(f *testing.F) {
	for _, name := range []string{"resnet-50_v1.5", "..", "a/b", "a.*", "a\n", "a~b"} {
		f.Add(name)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if spec.CheckName(name) == nil {
			require.True(t, filepath.IsLocal(name) && filepath.Base(name) == name)
			require.False(t, strings.ContainsAny(name, "*>~ \t\r\n"))
			require.NotContains(t, strings.Split(name, "."), "")
		}
	})
}

// Labels from any file are text, and mean the same as a list in a stored spec.
func FuzzLabels(f *testing.F) {
	for _, content := range []string{"[PAD]\r\ncat\x1a", `["a", 1, true]`, `{"id2label": {"1": "b", "0": "a"}}`, "\xff\xfea\x00\n\x00", `{"999999999": "a"}`, "null"} {
		f.Add([]byte(content))
	}
	f.Fuzz(func(t *testing.T, content []byte) {
		for _, name := range []string{"labels.txt", "labels.json"} {
			var list []string
			var err error
			infertest.Proportionate(t, len(content), func() { list, err = spec.Labels{File: name}.Read(fstest.MapFS{name: {Data: content}}) })
			if err != nil {
				require.ErrorContains(t, err, name)
				continue
			}
			stored, err := json.Marshal(spec.Labels{List: list})
			require.NoError(t, err)
			var again spec.Labels
			require.NoError(t, json.Unmarshal(stored, &again))
			require.True(t, slices.Equal(list, again.List), "%q became %q", list, again.List)
		}
	})
}

// Whatever a store answers, a row has just the declared shape.
func FuzzAnswerRow(f *testing.F) {
	for _, value := range []string{`[[1, 2], [3, "4.5"]]`, `[1, true, 1e2, -0]`, `["a", {}, [], null]`, `1e400`, `[]`} {
		f.Add(value, uint8(tensor.FP16))
		f.Add(value, uint8(tensor.Bytes))
	}
	f.Fuzz(func(t *testing.T, value string, number uint8) {
		datatype := tensor.Datatype(number)
		if !datatype.Valid() || !json.Valid([]byte(value)) {
			return
		}
		for _, shape := range []tensor.Shape{{1}, {1, 1}, {1, 2, 2}} {
			if data, err := answerRow(datatype, shape.WithRows(-1), value); err == nil && data != nil {
				require.NoError(t, tensor.Tensor{Datatype: datatype, Shape: shape, Data: data}.Validate())
			}
		}
	})
}

// Options that are accepted give a signature of sound shapes, and are accepted again as they are stored.
func FuzzOperation(f *testing.F) {
	for _, with := range []string{
		`{"resize": [8, 6], "fit": "pad", "crop": 4, "mean": [0.5], "std": 2, "layout": "nhwc", "max_pixels": 100}`,
		`{"labels": ["a", 2], "top_k": 2, "softmax": true}`, `{"mode": "cls"}`, `{"tokenizer": "a.json", "max_length": 8}`,
		`{"url": "http://127.0.0.1/{key}", "headers": {"A": "${B}"}, "paths": {"y": "a.b"}, "defaults": {"y": [1, 2]}, "timeout": "1s"}`,
	} {
		f.Add([]byte(with))
	}
	complete := func(name string, with []byte) (*spec.Version, spec.Operation, error) {
		v := &spec.Version{Op: name, With: with}
		if name == "http" {
			v.Outputs = []tensor.Info{{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}}}
		}
		op, err := v.Operation()
		if err == nil {
			err = op.Complete(v, fstest.MapFS{"a.json": {Data: []byte(`["a"]`)}})
		}
		return v, op, err
	}
	f.Fuzz(func(t *testing.T, with []byte) {
		for _, name := range spec.OperationNames() {
			v, op, err := complete(name, with)
			if err != nil {
				continue
			}
			for _, output := range tensor.Empty(v.Outputs) {
				require.NoError(t, output.Validate())
			}
			stored, err := json.Marshal(op)
			require.NoError(t, err)
			again, _, err := complete(name, stored)
			require.NoError(t, err, "%s", stored)
			require.True(t, v.SameSignature(again))
		}
	})
}
