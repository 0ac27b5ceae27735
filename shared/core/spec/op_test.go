package spec_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// opCase is an operation's options and what model.yaml declares, all in JSON.
type opCase struct{ op, with, declared string }

const (
	storeURL  = `"url": "http://store.example/{key}"`
	ageOutput = `"outputs": [{"name": "age", "datatype": "INT8", "shape": [-1, 2]}]`
)

func (c opCase) complete(t *testing.T) (*spec.Version, spec.Operation, error) {
	t.Helper()
	v := &spec.Version{Op: c.op, With: json.RawMessage("{" + c.with + "}")}
	require.NoError(t, json.Unmarshal([]byte("{"+c.declared+"}"), v))
	options, err := v.Operation()
	require.NoError(t, err)
	return v, options, options.Complete(v, fstest.MapFS{"tokenizer.json": {}, "labels.txt": {Data: []byte("a\nb\nc\n")}})
}

func describeOp(v *spec.Version) string {
	list := func(infos []tensor.Info) string {
		var parts []string
		for _, info := range infos {
			parts = append(parts, fmt.Sprint(info.Name, map[bool]string{true: "?"}[info.Optional], " ", info.Datatype, info.Shape))
		}
		return strings.Join(parts, ", ")
	}
	rows := 0
	if v.Batch != nil {
		rows = v.Batch.MaxRows
	}
	return fmt.Sprintf("%s -> %s; %d rows, %d instances", list(v.Inputs), list(v.Outputs), rows, v.Instances)
}

func TestOperationSignatures(t *testing.T) {
	const image = "image BYTES [-1] -> pixels "
	for c, want := range map[opCase]string{
		{"image", `"resize": 256`, ``}:                                                           image + "FP32 [-1, 3, -1, -1]; 0 rows, 0 instances",
		{"image", `"resize": 256, "crop": 224, "mean": 0.5, "color": "BGR"`, ``}:                 image + "FP32 [-1, 3, 224, 224]; 8 rows, 0 instances",
		{"image", `"resize": [4, 6], "fit": "cover", "color": "gray", "layout": "nhwc"`, ``}:     image + "FP32 [-1, 4, 6, 1]; 8 rows, 0 instances",
		{"image", `"resize": [4096, 2048]`, `"outputs": [{"name": "pixels"}]`}:                   image + "FP32 [-1, 3, 4096, 2048]; 2 rows, 0 instances",
		{"image", `"resize": [4, 6], "fit": "pad", "datatype": "uint8"`, ``}:                     image + "UINT8 [-1, 3, 4, 6], scale FP32 [-1], offset FP32 [-1, 2]; 8 rows, 0 instances",
		{"classify", `"labels": "./labels.txt", "top_k": 2`, ``}:                                 "scores FP32 [-1, 3] -> label BYTES [-1, 2], score FP32 [-1, 2]; 256 rows, 1 instances",
		{"classify", `"labels": [0, "one"]`, ``}:                                                 "scores FP32 [-1, 2] -> label BYTES [-1], score FP32 [-1]; 256 rows, 1 instances",
		{"classify", ``, `"inputs": [{"name": "scores", "datatype": "FP64", "shape": [-1, 9]}]`}: "scores FP64 [-1, 9] -> label BYTES [-1], score FP32 [-1]; 256 rows, 1 instances",
		{"pool", ``, `"outputs": [{"name": "embedding", "shape": [-1, 384]}]`}:                   "hidden FP32 [-1, -1, 384], attention_mask INT64 [-1, -1] -> embedding FP32 [-1, 384]; 256 rows, 1 instances",
		{"tokenize", ``, ``}: "text BYTES [-1], text_pair? BYTES [-1] -> " +
			"input_ids INT64 [-1, -1], attention_mask INT64 [-1, -1], token_type_ids INT64 [-1, -1]; 0 rows, 1 instances",
		{"http", storeURL + `, "retries": 0, "timeout": "1.5s", "defaults": {"age": [1,2]}`, ageOutput}: "key BYTES [-1] -> age INT8 [-1, 2]; 0 rows, 32 instances",
		{"http", storeURL, ageOutput + `, "inputs": [{"name": "key", "datatype": "INT64"}]`}:            "key INT64 [-1] -> age INT8 [-1, 2]; 0 rows, 32 instances",
	} {
		v, options, err := c.complete(t)
		require.NoError(t, err, c)
		require.Equal(t, want, describeOp(v))

		v.With, err = json.Marshal(options)
		require.NoError(t, err)
		stored, err := v.Operation()
		require.NoError(t, err)
		require.Equal(t, options, stored)
	}
}

func TestOperationMistakes(t *testing.T) {
	for _, c := range []struct {
		opCase
		path, want string
	}{
		{opCase{"image", `"filter": "cubic"`, ``}, "with.filter", "use one of bilinear, nearest, bicubic"},
		{opCase{"image", `"resize": 0`, ``}, "with.resize", "from 1 to 16384"},
		{opCase{"image", `"resize": [3, 224, 224]`, ``}, "with.resize", "[height, width]"},
		{opCase{"image", `"resize": [16000, 16000]`, ``}, "with.resize", "3072000000 bytes"},
		{opCase{"image", `"resize": 640, "fit": "pad"`, ``}, "with.fit", "needs resize: [height, width]"},
		{opCase{"image", `"resize": [8, 8], "crop": 9`, ``}, "with.crop", "does not fit"},
		{opCase{"image", `"resize": [8, 8], "crop": 4, "fit": "pad"`, ``}, "with.crop", "cannot be combined"},
		{opCase{"image", `"mean": [123.7, 116.3, 103.5]`, ``}, "with.mean", "divide mean and std by 255"},
		{opCase{"image", `"std": [1, 0, 1]`, ``}, "with.std", "above 0"},
		{opCase{"image", `"std": [1, 1, 1], "color": "gray"`, ``}, "with.std", "has 3 numbers"},
		{opCase{"image", `"mean": 0.5, "datatype": "UINT8"`, ``}, "with.datatype", "remove mean and std"},
		{opCase{"image", `"datatype": "INT64"`, ``}, "with.datatype", "FP32, FP16, UINT8"},
		{opCase{"image", `"fill": 256`, ``}, "with.fill", "0 to 255"},
		{opCase{"image", `"max_pixels": -1`, ``}, "with.max_pixels", "from 1"},
		{opCase{"image", ``, `"inputs": [{"name": "photo"}]`}, "inputs.0.name", `it has "image"`},
		{opCase{"image", ``, `"inputs": [{"name": "image", "optional": true}]`}, "inputs.0.optional", "cannot be optional"},
		{opCase{"image", ``, `"outputs": [{"name": "pixels", "datatype": "FP16"}]`}, "outputs.0.datatype", "has FP32"},
		{opCase{"image", ``, `"outputs": [{"name": "pixels", "shape": [-1, 3, 8, 8]}]`}, "outputs.0.shape", "has [-1, 3, -1, -1]"},
		{opCase{"classify", `"labels": []`, ``}, "with.labels", "is empty"},
		{opCase{"classify", `"labels": "lables.txt"`, ``}, "with.labels", "no such file"},
		{opCase{"classify", `"labels": "../labels.txt"`, ``}, "with.labels", "outside"},
		{opCase{"classify", `"labels": "labels.txt", "top_k": 5`, ``}, "with.top_k", "only 3 classes"},
		{opCase{"classify", `"labels": "labels.txt"`, `"inputs": [{"name": "scores", "shape": [-1, 4]}]`}, "inputs.0.shape", "has [-1, 3]"},
		{opCase{"pool", `"mode": "max"`, ``}, "with.mode", "mean, cls"},
		{opCase{"tokenize", `"tokenizer": "vocab.json"`, ``}, "with.tokenizer", "no such file"},
		{opCase{"tokenize", `"max_length": -1`, ``}, "with.max_length", "from 1"},
		{opCase{"http", storeURL, ``}, "outputs", "needs its outputs declared"},
		{opCase{"http", storeURL, `"outputs": [{"name": "a", "shape": [-1]}]`}, "outputs.0.datatype", "needs a datatype"},
		{opCase{"http", storeURL, `"outputs": [{"name": "a", "datatype": "FP32", "shape": [-1, -1]}]`}, "outputs.0.shape", "fixed sizes"},
		{opCase{"http", storeURL, ageOutput + `, "inputs": [{"name": "key", "datatype": "FP32"}]`}, "inputs.0.datatype", "has BYTES"},
		{opCase{"http", storeURL + `, "retries": -1`, ageOutput}, "with.retries", "from 0 to 10"},
		{opCase{"http", storeURL + `, "paths": {"agee": "a"}`, ageOutput}, "with.paths.agee", `there are "age"`},
		{opCase{"http", storeURL + `, "paths": {"age": "$.rows[0]"}`, ageOutput}, "with.paths.age", "JSONPath"},
		{opCase{"http", storeURL + `, "defaults": {"age": [1]}`, ageOutput}, "with.defaults.age", "a list of 1 where a list of 2"},
		{opCase{"http", storeURL + `, "defaults": {"age": 128}`, ageOutput}, "with.defaults.age", "INT8 cannot hold"},
		{opCase{"http", storeURL + `, "headers": {"A B": "c"}`, ageOutput}, "with.headers.A B", "not a valid name"},
		{opCase{"http", storeURL + `, "headers": {"A": "${B:-c}"}`, ageOutput}, "with.headers.A", "${VAR}"},
		{opCase{"http", storeURL + `, "headers": {"A": "b\nC: d"}`, ageOutput}, "with.headers.A", "line break"},
	} {
		_, _, err := c.complete(t)
		var mistake *spec.FieldError
		require.ErrorAs(t, err, &mistake, c.opCase)
		require.Equal(t, c.path, strings.Join(mistake.Path, "."), mistake.Message)
		require.Contains(t, mistake.Message, c.want)
	}
}

func TestHTTPURLFixesTheHost(t *testing.T) {
	for url, want := range map[string]string{
		"":                                 "must be an http or https address",
		"{key}://store.example/":           "must be an http or https address",
		"http://{key}.example/{key}":       "in its host or port",
		"http://store.example:{key}/":      "in its host or port",
		"http://store.example{key}":        "in its host or port",
		"http://me:pw@store.example/{key}": "holds credentials",
		"http://${HOST}/{key}":             "only headers can",
		"http://store.example/users":       "needs {key}",
		"http://store.example/#{key}":      "%23",
		"http://store.example/a b/{key}":   "%20",
		"http://store.example/%{key}":      "%25",
		"http://store.example:port/{key}":  "a host and an optional port",
		"http:///{key}":                    "a host and an optional port",
	} {
		_, _, err := opCase{"http", fmt.Sprintf(`"url": %q`, url), ageOutput}.complete(t)
		require.ErrorContains(t, err, want, url)
	}
}

func TestOptionsOfTheWrongType(t *testing.T) {
	for c, want := range map[opCase]string{
		{op: "image", with: `{"resize": "224x224"}`}:      "expected a whole number or a list of them",
		{op: "classify", with: `{"labels": {"a": 1}}`}:    "a list or the name of a file",
		{op: "classify", with: `{"labels": ["a", null]}`}: "label 1 is null",
		{op: "http", with: `{"timeout": 2}`}:              "with its unit",
	} {
		_, err := (&spec.Version{Op: c.op, With: json.RawMessage(c.with)}).Operation()
		require.ErrorContains(t, err, want)
	}
}

func TestLabelFiles(t *testing.T) {
	read := func(name, text string) ([]string, error) {
		return spec.Labels{File: name}.Read(fstest.MapFS{name: {Data: []byte(text)}})
	}
	for _, text := range []string{
		"[O]\né, è\n7",
		"\uFEFF[O] \r\n é, è\r\n7\r\n\r\n",
		"[O]\ré, è\r7\r",
		"\xff\xfe[\x00O\x00]\x00\n\x00\xe9\x00,\x00 \x00\xe8\x00\n\x007\x00",
		"\xfe\xff\x00[\x00O\x00]\x00\n\x00\xe9\x00,\x00 \x00\xe8\x00\n\x007",
		`["[O]", "é, è", 7]`,
		`{"2": 7, "0": "[O]", "1": "é, è"}`,
		"\uFEFF" + `{"model_type": "bert", "id2label": {"0": "[O]", "1": "é, è", "2": "7"}}`,
	} {
		labels, err := read("labels", text)
		require.NoError(t, err, "%q", text)
		require.Equal(t, []string{"[O]", "é, è", "7"}, labels)
	}
	for _, c := range [][3]string{
		{"labels.txt", "\n", "it is empty"},
		{"labels.txt", "a\n\nb\n", "line 2 is blank"},
		{"labels.txt", "a\ncaf\xe9\n", "line 2 is not UTF-8"},
		{"labels.json", `["a", "b",]`, "not a JSON list or object"},
		{"config.json", `{"model_type": "bert"}`, "id2label"},
		{"config.json", `{"id2label": {"0": "a", "2": "c"}}`, "class 1 has no label"},
	} {
		_, err := read(c[0], c[1])
		require.ErrorContains(t, err, c[2])
		require.ErrorContains(t, err, c[0])
	}
}
