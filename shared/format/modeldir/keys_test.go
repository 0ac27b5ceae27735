package modeldir_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

func TestDefaults(t *testing.T) {
	v := python(signature).version(t)
	v.Revision, v.Files = "", nil
	require.Equal(t, &spec.Version{
		Model: "m", Number: 1, Runtime: spec.RuntimePython, Service: spec.ServiceModel, Entry: "model.py",
		Inputs: []tensor.Info{fp32("x", -1, 4)}, Outputs: []tensor.Info{fp32("y", -1, 3)},
		Instances: 1, Timeout: time.Minute,
		Queue: spec.Queue{MaxRequests: 10_000, MaxBytes: 16 << 20, Timeout: time.Minute},
		Tasks: spec.Tasks{Attempts: 5, Lenient: true, Timeout: 6 * time.Hour, Keep: 24 * time.Hour, MaxQueued: 1_000_000, MaxEnqueuedBytes: 128 << 20},
	}, v)
	require.Equal(t, &spec.Batch{MaxRows: 32}, python(signature+"batch: true").version(t).Batch)
	require.Equal(t, 5*time.Second, python(signature+"queue: {timeout: 5s}").version(t).Timeout)
}

func TestEveryKey(t *testing.T) {
	files := python(`
runtime: python
service: preprocess
inputs:
  - &ids {name: no, datatype: int64, shape: [-1, -1]}
  - {<<: *ids, name: 007, optional: yes}
outputs: [{name: y, datatype: BYTES, shape: [-1], content_type: image/png}]
batch: {max_rows: 8, max_wait: 5ms, pad: {no: -100}}
instances: 4
timeout: 2m
queue: {max_requests: 1_000, max_bytes: 64MiB, timeout: 1h}
tasks: {attempts: 1, timeout: 1h30m, keep: 7d, max_queued: 1e4}
parameters: {rate: 1e-3, scale: 1.0, half: .5, id: 12345678901234567890, zip: 02134, mask: 0x1F, unset: , code: "7", on: true, land: no, none: ~, list: [1, {a: b}]}
warmup: ./data/request.json
`)
	files["m/data/request.json"] = "{}"
	v := files.version(t)
	v.Revision, v.Files = "", nil
	require.Equal(t, &spec.Version{
		Model: "m", Number: 1, Runtime: spec.RuntimePython, Service: spec.ServicePreprocess, Entry: "model.py",
		Inputs: []tensor.Info{
			{Name: "no", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}},
			{Name: "007", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}, Optional: true},
		},
		Outputs:   []tensor.Info{{Name: "y", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: "image/png"}},
		Batch:     &spec.Batch{MaxRows: 8, MaxWait: 5 * time.Millisecond, Pad: map[string]float64{"no": -100}},
		Instances: 4, Timeout: 2 * time.Minute, Warmup: "data/request.json",
		Queue:      spec.Queue{MaxRequests: 1000, MaxBytes: 64 << 20, Timeout: time.Hour},
		Tasks:      spec.Tasks{Attempts: 1, Timeout: 90 * time.Minute, Keep: 7 * 24 * time.Hour, MaxQueued: 10_000, MaxEnqueuedBytes: 128 << 20},
		Parameters: `{"code":"7","half":0.5,"id":12345678901234567890,"land":"no","list":[1,{"a":"b"}],"mask":31,"none":null,"on":true,"rate":1e-3,"scale":1.0,"unset":null,"zip":"02134"}`,
	}, v)
}

func TestQueueBytes(t *testing.T) {
	for input, want := range map[string]int64{
		"FP32, shape: [-1, 3, 224, 224]":                  80 * 4 * 3 * 224 * 224,
		"FP32, shape: [-1, -1, 384]":                      80 * 4 * 512 * 384,
		"INT64, shape: [-1, -1]":                          16 << 20,
		"BYTES, shape: [-1]":                              80 << 20,
		"FP64, shape: [9007199254740991, 4294967296, -1]": 80 << 20,
	} {
		v := python("outputs: [{name: y, datatype: FP32, shape: []}]\ninputs: [{name: x, datatype: " + input + "}]").version(t)
		require.Equal(t, want, v.Queue.MaxBytes, input)
	}
	for text, want := range map[string]int64{"2097152": 2 << 20, "64 MB": 64e6, "64Mi": 64 << 20, "1.5GiB": 3 << 29} {
		require.Equal(t, want, python(signature+"queue: {max_bytes: "+text+"}").version(t).Queue.MaxBytes, text)
	}
}

func TestKeyErrors(t *testing.T) {
	for yaml, want := range map[string]string{
		"instance: 2":                              `3: unknown key "instance"; did you mean "instances"?`,
		"queue:\n  timeout: 1s\n  size: 1":         `5: unknown key "size" in queue; choose from "max_requests", "max_bytes", "timeout"`,
		"batch:\n  max_row: 1":                     `4: unknown key "max_row" in batch; did you mean "max_rows"?`,
		"instances: 1\ninstances: 2":               `4: key "instances" is given twice; it is also on line 3`,
		"parameters: {a: 1, 'a': 2}":               `3: key "a" is given twice`,
		"parameters: {threshold: 0,5}":             `3: "5" has no value`,
		"parameters: {limit: .inf}":                "3: .inf cannot be stored",
		"parameters: [1]":                          "3: parameters must be a mapping",
		"parameters: {a: !!python/tuple [1]}":      "3: the YAML tag !!python/tuple is not supported",
		"instances: 0":                             "3: instances is 0; it must be from 1 to 1024",
		"concurrency: 0":                           "3: concurrency is 0; it must be from 1 to 4096",
		"concurrency: 2\nsequence: true":           "3: concurrency is 2, but an instance with sequence runs one request at a time",
		"instances: 1.5":                           `3: instances must be a whole number, not "1.5"`,
		"instances: 010":                           `3: instances must be a whole number, not "010"`,
		"instances: 99999999999999999999":          "3: instances is 99999999999999999999; it must be from",
		"batch: 32":                                `3: batch must be true, false or a mapping such as {max_rows: 32}, not "32"`,
		"batch: {max_rows: 0}":                     "3: batch.max_rows is 0; it must be from 1 to 1000000",
		"batch: {max_wait: 2m}":                    "3: batch.max_wait is 2m0s; it must be less than queue.timeout",
		"batch: {pad: {X: 0}}":                     `3: batch.pad.X is not an input; did you mean "x"?`,
		"batch: {pad: {x: 0}}":                     "3: batch.pad.x needs dimension 1 to be -1, but the input has shape [-1, 4]",
		"queue: 5":                                 "3: queue must be a mapping with keys from {max_requests, max_bytes, timeout}",
		"queue:\n  timeout: 2h":                    "4: queue.timeout is 2h; it must be from 1ms to 1h",
		"queue: {timeout: 60}":                     `3: queue.timeout must be a duration with its unit`,
		"queue: {max_bytes: 1MiB}":                 "3: queue.max_bytes is 1MiB; it must be from 2MiB to 64GiB",
		"queue: {max_bytes: lots}":                 `3: queue.max_bytes must be a size such as 64MiB`,
		"tasks: {attempts: -1}":                    "3: tasks.attempts is -1; it must be from 1 to 1000",
		"runtime: pyhton":                          `3: runtime "pyhton" is unknown; did you mean "python"?`,
		"service: ensemble":                        `3: service is "ensemble"; for runtime python it must be model or preprocess`,
		"with: {resize: 8}":                        "3: with belongs to runtime preprocess, but the runtime is python",
		"warmup: ../other.json":                    `3: warmup names "../other.json", which is not a file in the model's folder`,
		"traffic:\n  1: 1\n  2: 1":                 `5: traffic[2] names a version that does not exist: model "m" has no version 2; it has 1`,
		"traffic: {1: 0}":                          "3: traffic adds up to 0",
		"traffic: {1: -5}":                         "3: traffic[1] is -5; it must be from 0 to",
		"traffic: {v1: 5}":                         `3: a key of traffic must be a whole number, not "v1"`,
		"include: ['*.json']":                      "3: include picks files of a whole repository",
		"include: *.json":                          "3: *.json refers to no anchor",
		"source: hf://a/b/c":                       "3: source: hf://a/b/c cannot be read",
		"scale: {min: 0}":                          "3: scale needs max",
		"scale: {min: 3, max: 2}":                  "3: scale.min is 3; it must be from 0 to 2",
		"gpu: {optional: true}":                    "3: gpu needs memory",
		"gpu: {memory: 6GiB}\nservice: preprocess": "3: gpu is for the model service",
		"gpu: {exclusive: true}\ninstances: 2":     "4: instances is 2, but gpu.exclusive runs one batch at a time",
		"ordered: 1":                               `3: ordered must be true or false, not "1"`,
		"sequence: 60s":                            "3: sequence must be true, false or a mapping such as {idle: 60s}",
		"sequence: {idle: 0s}":                     "3: sequence.idle is 0s; it must be from 1ms to 24h",
		"sequence: {max_open: 0}":                  "3: sequence.max_open is 0; it must be from 1 to",
		"sequence: {maxopen: 1}":                   `3: unknown key "maxopen" in sequence; did you mean "max_open"?`,
		"sequence: true\nwarmup: model.py":         "4: warmup cannot be declared with sequence",
		"sequence: true\nbatch: {}":                "4: batch cannot be declared with sequence",
		"streaming: true\nbatch: true":             "4: batch cannot be declared with streaming",
		"sequence: {}\ntasks: {keep: 1h}":          "4: tasks does not apply to a sequence model",
		"streaming: on\ntasks: {keep: 1h}":         "4: tasks does not apply to a streaming model",
		"admit: {max_requests: 1}":                 "3: admit belongs to runtime ensemble, but the runtime is python",
		"---\ninstances: 2":                        "4: a second YAML document starts here",
		"---\n# none\n---\ninstances: 2":           "6: a second YAML document starts here",
		"queue: {timeout: 1s":                      "3: invalid YAML",
		"# caf\xe9":                                "3: this line is not UTF-8 text",
		"a: " + strings.Repeat("[", 10_000):        "3: brackets nest more than 64 deep",
	} {
		require.Contains(t, python(signature+yaml).failure(t), "m/model.yaml:"+want, yaml)
	}
}

func TestColonsInNames(t *testing.T) {
	v := python(signature + `parameters: {input:0: a.b:0, onnx::Gemm_0: [a:b:c:d, "e:f"], "json":{"a":1}, url: http://a.example:80/}`).version(t)
	require.EqualValues(t, `{"input:0":"a.b:0","json":{"a":1},"onnx::Gemm_0":["a:b:c:d","e:f"],"url":"http://a.example:80/"}`, v.Parameters)
	require.Contains(t, python(signature+"parameters: {threshold:0.5}").failure(t), `3: "threshold:0.5" has no value; put a space`)
}

func TestSyntaxHints(t *testing.T) {
	for yaml, want := range map[string]string{
		"queue:\n\ttimeout: 1s":                   "indent with spaces",
		"runtime:\u00a0python\ninstances: 1":      "no-break space",
		"with: {url: http://store.example/{key}}": "put text that has braces in quotes",
	} {
		require.Contains(t, python(yaml).failure(t), want)
	}
}

func TestTensorErrors(t *testing.T) {
	for input, want := range map[string]string{
		"{name: x, datatype: FP32, shape: [-1]}":                              `4: inputs[1].name is "x", like an earlier one`,
		"{datatype: FP32, shape: [-1]}":                                       "4: inputs[1] needs a name",
		"{name: b, shape: [-1]}":                                              `4: inputs[1] ("b") needs a datatype`,
		"{name: b, datatype: FP32}":                                           `4: inputs[1] ("b") needs a shape`,
		"name: b\n    datatype: float":                                        `5: inputs[1].datatype: unknown datatype "float"`,
		"name: b\n    shape:\n      - 1\n      - None":                        `7: inputs[1].shape[1] must be a size of 1 or more, or -1 for any size, not "None"`,
		"{name: b, shape: [-2]}":                                              "4: inputs[1].shape[0] must be a size",
		"{name: b, from: x}":                                                  `4: unknown key "from" in inputs[1]`,
		"{name: b, datatype: FP32, shape: [-1], content_type: text/plain}":    "4: inputs[1].content_type is for BYTES",
		"{name: b, datatype: BYTES, shape: [-1], content_type: png}":          "4: inputs[1].content_type must be a media type",
		"{name: b, datatype: FP32, shape: [4]}\nbatch: true":                  `5: batch needs dimension 0 to be -1 everywhere, but input "b" has shape [4]`,
		"{name: b, datatype: BYTES, shape: [-1, -1]}\nbatch: {pad: {b: 0}}":   "5: batch.pad.b is BYTES",
		"{name: b, datatype: UINT8, shape: [-1, -1]}\nbatch: {pad: {b: -1}}":  "5: batch.pad.b is -1, which UINT8 cannot hold",
		"{name: b, datatype: FP16, shape: [-1, -1]}\nbatch: {pad: {b: -1e9}}": "5: batch.pad.b is -1e+09, which FP16 cannot hold",
	} {
		yaml := "outputs: [{name: y, datatype: FP32, shape: [-1]}]\ninputs:\n  - {name: x, datatype: FP32, shape: [-1]}\n  - " + input
		require.Contains(t, python(yaml).failure(t), "m/model.yaml:"+want, input)
	}
}

func TestTrim(t *testing.T) {
	const text = "inputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, -1, 4]}]\nbatch: "
	require.Equal(t, map[string][]int{"y": {1}}, python(text+"{pad: {x: 0}, trim: {y: [1]}}").version(t).Batch.Trim)
	require.Contains(t, python(text+"{pad: {x: 0}, trim: {y: []}}").version(t).Batch.Trim, "y")
	for batch, want := range map[string]string{
		"{trim: {y: [1]}}":              "3: batch.trim says how to remove padding, but batch.pad names no input",
		"{pad: {x: 0}, trim: {Y: [1]}}": `3: batch.trim.Y is not an output; did you mean "y"?`,
		"{pad: {x: 0}, trim: {y: [0]}}": "3: batch.trim.y lists dimension 0, but",
		"{pad: {x: 0}, trim: {y: [2]}}": "3: batch.trim.y lists dimension 2, but",
		"{pad: {x: 0}, trim: {y: [3]}}": "3: batch.trim.y lists dimension 3, but",
	} {
		require.Contains(t, python(text+batch).failure(t), want)
	}
}

func TestFilesSavedOnWindows(t *testing.T) {
	text := "# Größe\n" + signature + "parameters:\n  prompt: |\n    é\n    b\n"
	want := python(text).version(t)
	require.EqualValues(t, `{"prompt":"é\nb\n"}`, want.Parameters)
	utf16 := func(order unicode.Endianness, mark unicode.BOMPolicy) func(string) string {
		return func(text string) string {
			encoded, err := unicode.UTF16(order, mark).NewEncoder().String(text)
			require.NoError(t, err)
			return encoded
		}
	}
	for name, encode := range map[string]func(string) string{
		"UTF-8 with BOM": func(text string) string { return "\ufeff" + text },
		"UTF-16LE":       utf16(unicode.LittleEndian, unicode.UseBOM),
		"UTF-16BE":       utf16(unicode.BigEndian, unicode.UseBOM),
	} {
		crlf := strings.ReplaceAll(text, "\n", "\r\n")
		require.Equal(t, want, python(encode(crlf)).version(t), name)
		require.Contains(t, python(encode(crlf+"instances: 0\r\n")).failure(t), "m/model.yaml:8: instances", name)
	}
	require.Contains(t, python(utf16(unicode.LittleEndian, unicode.IgnoreBOM)(text)).failure(t), "m/model.yaml:1: this line is not UTF-8")
}

func TestPathsWrittenOnWindows(t *testing.T) {
	v := tree{"m/data/labels.txt": "a", "m/data/request.json": "{}", "m/model.yaml": `
op: classify
with: {labels: data\labels.txt}
warmup: .\data\request.json`}.version(t)
	require.Equal(t, "data/request.json", v.Warmup)
	require.JSONEq(t, `{"labels": "data/labels.txt"}`, string(v.With))
}

func TestEmptyFiles(t *testing.T) {
	for _, yaml := range []string{"", "\n", "# Nothing yet.\n", "---\n", "{}", "\ufeff", "%YAML 1.2\n---\n"} {
		require.Equal(t, spec.RuntimeONNX, tree{"m/model.onnx": dynamicONNX(), "m/model.yaml": yaml}.version(t).Runtime, yaml)
	}
}

func TestAnEmptyDocumentDoesNotHideTheNext(t *testing.T) {
	require.Equal(t, 2, tree{"m/model.onnx": dynamicONNX(), "m/model.yaml": "---\n---\ninstances: 2\n"}.version(t).Instances)
}

func TestAliasesCannotMultiplyWithoutBound(t *testing.T) {
	var yaml strings.Builder
	yaml.WriteString("parameters:\n  a0: &a0 [1, 1]\n")
	for i := range 60 {
		fmt.Fprintf(&yaml, "  a%[1]d: &a%[1]d [*a%[2]d, *a%[2]d]\n", i+1, i)
	}
	require.Contains(t, python(yaml.String()).failure(t), "holds more than 200000 values")
}

// FuzzConfig checks that any model.yaml either loads or gives an error with a line.
func FuzzConfig(f *testing.F) {
	f.Add(signature + "batch: {max_rows: 2, pad: {x: 0}}\nparameters: {a: &a [1], b: *a, <<: {c: !!str 1}}\n")
	f.Add("runtime: preprocess\nop: image\nwith:\n  resize: [8, 8]\n  ? mean\n  : 0.5\nqueue: {max_bytes: 4MiB}\n")
	f.Add("runtime: ensemble\ninputs: [{name: x, datatype: FP32, shape: [-1]}]\nsteps: {a: {combine: mean, of: [x]}}\noutputs: [{name: y, from: a.output}]\n")
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, yaml string) {
		if _, err := modeldir.Load(t.Context(), python(yaml).writeTo(t, dir), readers, nil, modeldir.Options{}); err != nil {
			require.Regexp(t, `/m/model\.yaml:[1-9][0-9]*: `, err.Error())
		}
	})
}
