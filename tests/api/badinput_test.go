package api

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const (
	// badInputBodyLimit has room for more rows than the limit, at one byte each.
	badInputBodyLimit = 17 << 20
	badInputSound     = `{"x": [[1, 2]]}`
)

// badInput is one mesh, which must outlive all that it is sent.
type badInput struct {
	*mesh.Mesh
	js jetstream.JetStream
}

func TestBadInput(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "total", 1, "sequence: true")
	mesh.Write(t, f.Dir, map[string]string{
		"double/model.onnx": mesh.Read(t, "tests/testdata/models/double/model.onnx"),
		"pixels/model.yaml": "runtime: preprocess\nop: image\nwith: {resize: [8, 8]}",
		"mean/model.yaml":   badInputEnsemble("both: {combine: mean, of: [x, x2.y]}, x2: {model: double, inputs: {x: x}}", "both.output"),
		"flags/model.py":    "class Model:\n    def predict(self, inputs, parameters):\n        return inputs\n",
		"flags/model.yaml":  "{batch: true, inputs: &io [{name: x, datatype: BOOL, shape: [-1, -1]}], outputs: *io}",
	})
	m := mesh.Up(t, f.Dir, "--max-request-size", strconv.Itoa(badInputBodyLimit), "--sync", "interval",
		"--webhook-host", "127.0.0.1", "--webhook-secret", strings.Repeat("s", 16))
	b := badInput{Mesh: m, js: fixture.JetStreamOf(t, m)}
	for _, model := range []string{"double", "pixels", "mean", "flags"} {
		fixture.AwaitNATSAPI(t, b.js.Conn(), model)
	}
	t.Run("tensors", b.refusesTensors)
	t.Run("bodies", b.refusesBodies)
	t.Run("sizes", b.refusesSizes)
	t.Run("graphs", b.refusesGraphs)
	t.Run("live queue", b.clearsLiveQueue)
	t.Run("task queue", b.clearsTaskQueue)
	t.Run("enqueued objects", b.failsEnqueuedObjects)
	t.Run("follow-ups", b.clearsFollowUps)
	t.Run("sequence", b.keepsSequence)
	t.Run("reports", b.ignoresReports)
	t.Run("later format", b.keepsLaterFormat)
	m.Broker.Stop()
}

func badInputEnsemble(steps, output string) string {
	return fmt.Sprintf("runtime: ensemble\ninputs: [{name: x, datatype: FP32, shape: [-1, -1]}]\nsteps: {%s}\noutputs: [{name: y, from: %s}]", steps, output)
}

// documentedLimit reads a row of docs/reference/limits.md, so that the tests hold the product to the docs' own numbers.
func documentedLimit(t *testing.T, what string) int {
	row := regexp.MustCompile(`(?m)^\| ` + regexp.QuoteMeta(what) + ` \| (.*?) \|`).FindStringSubmatch(mesh.Read(t, "docs/reference/limits.md"))
	require.NotNil(t, row, "docs/reference/limits.md has no row %q", what)
	limit, ok := spec.ParseSize(strings.ReplaceAll(row[1], ",", ""))
	require.True(t, ok, row[0])
	return int(limit)
}

// badRequest is one that every API must refuse with the same code and text.
type badRequest struct {
	model, body string
	// headers are pairs of name and value.
	headers []string
	code    infer.Code
	text    string
}

// requireServing checks that a live request and a task both get through an ensemble.
func (b badInput) requireServing(t *testing.T) {
	t.Helper()
	want := [][]float64{{1.5, 3}}
	require.Equal(t, want, mesh.Output[[][]float64](t, b.Predict("mean", badInputSound), "y"))
	id := mesh.Decode[task.Status](t, fixture.TaskPost(b.Mesh, "mean", badInputSound)).ID
	require.Equal(t, want, mesh.Output[[][]float64](t, b.Get("/api/tasks/"+id+"/result?wait=5m"), "y"))
	require.Contains(t, b.Get("/metrics").Body, `jetinfer_queue_waiting{lane="live",model="double"}`)
}

// requireRefused sends a request over HTTP and NATS, live and as a task.
func (b badInput) requireRefused(t *testing.T, r badRequest) {
	t.Helper()
	route := "/api/models/" + r.model + "/predict"
	if strings.HasPrefix(r.body, `{"inputs"`) {
		route = "/v2/models/" + r.model + "/infer"
	}
	mesh.RequireError(t, b.Post(route, r.body, r.headers...), r.code.Status(), string(r.code), r.text)
	// What only the model can judge is accepted as a task, which then fails.
	if answer := fixture.TaskPost(b.Mesh, r.model, r.body, r.headers...); answer.Status == 202 {
		requireBadTask(t, fixture.TaskEnds(t, b.Mesh, mesh.Decode[task.Status](t, answer).ID, task.Failed, 1), r.code, r.text)
	} else {
		mesh.RequireError(t, answer, r.code.Status(), string(r.code), r.text)
	}
	b.requireRefusedOverNATS(t, r)
}

func requireBadTask(t *testing.T, status task.Status, code infer.Code, text string) {
	t.Helper()
	require.Equal(t, task.Failed, status.State, "%+v", status)
	require.Equal(t, code, status.Code, status.Error)
	require.Contains(t, status.Error, text)
}

// badTensor is an input x that cannot be run.
type badTensor struct {
	name, model string
	tensor.Tensor
	code infer.Code
	text string
}

func badTensors(t *testing.T) []badTensor {
	x := func(datatype tensor.Datatype, size int, shape ...int) tensor.Tensor {
		return tensor.Tensor{Name: "x", Datatype: datatype, Shape: shape, Data: bytes.Repeat([]byte{2}, size)}
	}
	rank, empty, extent := documentedLimit(t, "Rank"), documentedLimit(t, "Rows without data"), documentedLimit(t, "Sizes of an empty tensor")
	return []badTensor{
		{"negative shape", "double", x(tensor.FP32, 16, -2, -2), infer.InvalidInput, "-2"},
		{"overflowing shape", "double", x(tensor.FP32, 0, 1<<32, 1<<32), infer.InvalidInput, "[4294967296, 4294967296] has too many elements"},
		{"vast shape", "double", x(tensor.FP32, 4, 1<<20, 1<<20), infer.InvalidInput, "takes 4398046511104 bytes, but 4 were given"},
		{"short buffer", "double", x(tensor.FP32, 7, 1, 2), infer.InvalidInput, "takes 8 bytes, but 7 were given"},
		{"short element", "double", x(tensor.Bytes, 8, 1, 1), infer.InvalidInput, "BYTES element 0 is cut short"},
		{"rank", "double", x(tensor.FP32, 0, make([]int, rank+1)...), infer.InvalidInput, fmt.Sprint(" ", rank)},
		{"wrong rank", "double", x(tensor.FP32, 4, 1), infer.InvalidInput, "has shape [1], expected [-1, -1]"},
		{"wrong type", "double", x(tensor.Int8, 1, 1, 1), infer.InvalidInput, "has datatype INT8, expected FP32"},
		{"no bool", "flags", x(tensor.Bool, 1, 1, 1), infer.InvalidInput, "is the byte 2"},
		{"empty rows", "mean", x(tensor.FP32, 0, empty+1, 0), infer.TooLarge, fmt.Sprintf("%d rows that hold no data; the limit is %d", empty+1, empty)},
		{"empty and wide", "mean", x(tensor.FP32, 0, 0, extent+1), infer.InvalidInput, fmt.Sprint("multiply to at most ", extent)},
		{"empty and vast", "mean", x(tensor.FP32, 0, 1<<40, 0), infer.InvalidInput, "[1099511627776, 0] holds no elements"},
	}
}

func (b badInput) refusesTensors(t *testing.T) {
	rows := documentedLimit(t, "Rows")
	many := tensor.Tensor{Name: "x", Datatype: tensor.Bool, Shape: tensor.Shape{rows + 1, 1}, Data: make([]byte, rows+1)}
	for _, c := range append(badTensors(t), badTensor{"rows", "flags", many, infer.TooLarge, fmt.Sprintf("%d rows; the limit is %d", rows+1, rows)}) {
		t.Run(c.name, func(t *testing.T) {
			text := fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": "%v", "shape": %v, "parameters": {"binary_data_size": %d}}]}`,
				c.Datatype, c.Shape, len(c.Data))
			b.requireRefused(t, badRequest{c.model, text + string(c.Data), []string{wire.HeaderJSONSize, strconv.Itoa(len(text))}, c.code, c.text})
			b.requireRefusedOverGRPC(t, c)
		})
	}
	b.requireServing(t)
}

// claimedPNG is the start of an image, which has none of the pixels that it announces.
func claimedPNG(width, height int) string {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32([]byte("IHDR"), uint32(width)), uint32(height))
	header = append(header, 8, 2, 0, 0, 0)
	return "\x89PNG\r\n\x1a\n\x00\x00\x00\x0d" + string(binary.BigEndian.AppendUint32(header, crc32.ChecksumIEEE(header))) + "\x00\x00\x00\x00IDAT"
}

func (b badInput) refusesBodies(t *testing.T) {
	limit := func(what string) int { return documentedLimit(t, what) }
	nested := func(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }
	v2 := func(members string) string {
		return `{"inputs": [{"name": "x", "datatype": "BOOL", "shape": [1, 1], "data": [true]}], ` + members + `}`
	}
	parameter := func(value string) string { return v2(`"parameters": {"a": ` + value + `}`) }
	depth, digits := limit("JSON depth"), limit("Digits of a parameter")
	for name, r := range map[string]badRequest{
		"rank":       {body: `{"x": ` + nested(limit("Rank")+1) + `}`, text: fmt.Sprint("nested more than ", limit("Rank"))},
		"depth":      {body: parameter(nested(depth + 1)), text: fmt.Sprint("nested more than ", depth)},
		"endless":    {body: `{"x": ` + strings.Repeat("[", 1<<19), text: "nested more than"},
		"digits":     {body: parameter(strings.Repeat("1", digits+1)), text: fmt.Sprint("more than ", digits)},
		"text":       {body: `{"x": [["yes"]]}`, text: `at [0][0]: expected true or false for BOOL, found "yes"`},
		"ragged":     {body: `{"x": [[true], []]}`, text: "has length 0, but earlier ones have 1"},
		"id":         {body: v2(`"id": "` + strings.Repeat("a", limit("Request id")+1) + `"`), text: fmt.Sprint("the limit is ", limit("Request id"))},
		"parameters": {body: parameter(`"` + strings.Repeat("a", limit("Parameters")) + `"`), code: infer.TooLarge, text: fmt.Sprint("the limit is ", limit("Parameters"))},
		"pixels":     {model: "pixels", body: claimedPNG(60000, 60000), code: infer.TooLarge, text: fmt.Sprint("3600000000 pixels; the model's max_pixels is ", limit("Pixels"))},
		"side":       {model: "pixels", body: claimedPNG(1<<16, 1), code: infer.TooLarge, text: fmt.Sprint("the limit for a side is ", limit("Side of an image"))},
		"no pixels":  {model: "pixels", body: claimedPNG(8, 8), text: "PNG"},
	} {
		r.model, r.code = cmp.Or(r.model, "flags"), cmp.Or(r.code, infer.InvalidInput)
		t.Run(name, func(t *testing.T) { b.requireRefused(t, r) })
	}

	deep := fmt.Sprint("nested more than ", depth)
	mesh.RequireError(t, b.Predict("flags?param.a="+nested(depth+1), `{"x": [[true]]}`), 400, "invalid_input", deep)
	b.requireRefusedOverNATS(t, badRequest{"flags", `{"x": [[true]]}`, []string{wire.HeaderParameters, `{"a": ` + nested(5000) + `}`}, infer.InvalidInput, deep})
	key := limit("Idempotency key")
	mesh.RequireError(t, fixture.TaskPost(b.Mesh, "double", badInputSound, wire.HeaderKey, strings.Repeat("k", key+1)), 400, "invalid_input", fmt.Sprint("up to ", key))
	for _, atTheLimit := range []string{nested(depth), strings.Repeat("1", digits)} {
		mesh.Decode[any](t, b.Post("/v2/models/flags/infer", parameter(atTheLimit)))
	}
}

func (b badInput) refusesSizes(t *testing.T) {
	require.Equal(t, ingress.DefaultMaxRequestSize, documentedLimit(t, "Body"))
	require.Equal(t, ingress.DefaultMaxRequestSize, documentedLimit(t, "Decompressed body"))
	require.Equal(t, spec.MaxImageOutput, documentedLimit(t, "Output of `image`"))

	large, says := make([]byte, badInputBodyLimit+4), strconv.Itoa(badInputBodyLimit)
	b.requireRefusedOverNATS(t, badRequest{"pixels", string(large), nil, infer.TooLarge, says})

	var compressed bytes.Buffer
	writer, err := gzip.NewWriterLevel(&compressed, gzip.BestSpeed)
	require.NoError(t, err)
	_, _ = writer.Write(large)
	require.NoError(t, writer.Close())
	for _, route := range []string{"/v2/models/pixels/infer", "/api/models/pixels/predict", "/api/models/pixels/tasks"} {
		mesh.RequireError(t, b.Post(route, compressed.String(), "Content-Encoding", "gzip"), 413, "too_large", says)
		mesh.RequireError(t, b.announce(t, route, len(large)), 413, "too_large", says)
	}
	b.requireRefusedOverNATS(t, badRequest{"pixels", compressed.String(), []string{"Content-Encoding", "gzip"}, infer.Unsupported, "send the body as it is"})

	c := badTensor{"size", "double", tensor.Tensor{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{1, len(large) / 4}, Data: large}, infer.TooLarge, says}
	b.requireRefusedOverGRPC(t, c)
	b.requireRefusedOverGRPC(t, c, grpcCompressed())
	b.requireServing(t)
}

func (b badInput) refusesGraphs(t *testing.T) {
	step := func(name, model, more string) string {
		return fmt.Sprintf("%s: {model: %s, inputs: {x: x}, %s},", name, model, more)
	}
	steps, levels, terms := documentedLimit(t, "Steps"), documentedLimit(t, "Nested ensembles"), documentedLimit(t, "Terms of a condition")
	text, file := documentedLimit(t, "Condition"), documentedLimit(t, "`model.yaml`, `.jetinferignore`")
	var wide strings.Builder
	for i := range steps + 1 {
		wide.WriteString(step(fmt.Sprint("s", i), "double", ""))
	}
	deep, inner := map[string]string{}, "double"
	for i := range levels + 1 {
		name := fmt.Sprint("level", i)
		deep[name+"/model.yaml"], inner = badInputEnsemble(step("s0", inner, ""), "s0.y"), name
	}
	only := func(steps string) map[string]string {
		return map[string]string{"refused/model.yaml": badInputEnsemble(steps, "s0.y")}
	}
	for says, files := range map[string]map[string]string{
		fmt.Sprintf("%d steps; the limit is %d", steps+1, steps): only(wide.String()),
		fmt.Sprintf("nest more than %d deep", levels):            deep,
		fmt.Sprintf("more than %d names", terms):                 only(step("s0", "double", `when: "max(x) > 1`+strings.Repeat("+1", terms)+`"`)),
		fmt.Sprintf("bytes long; the limit is %d", text):         only(step("s0", "double", `when: "max(x) > `+strings.Repeat(" ", text)+`1"`)),
		spec.Size(file).String():                                 only(strings.Repeat(" ", file)),
	} {
		output, exitCode := b.Run("push", mesh.Folder(t, files))
		require.NotZero(t, exitCode, output)
		require.Contains(t, output, says)
	}
}
