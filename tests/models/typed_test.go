package models

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"mime/multipart"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

const typedModels = "tests/testdata/typed"

func requireOutputs(t *testing.T, want string, answer mesh.Answer) {
	t.Helper()
	require.JSONEq(t, want, string(mesh.Decode[struct{ Outputs json.RawMessage }](t, answer).Outputs))
}

// upload posts a multipart form of name and content pairs. A name such as "file@a.csv" is a file.
func upload(m *mesh.Mesh, model string, pairs ...string) mesh.Answer {
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for i := 0; i < len(pairs); i += 2 {
		if name, filename, isFile := strings.Cut(pairs[i], "@"); isFile {
			part, _ := form.CreateFormFile(name, filename) // A buffer takes everything.
			_, _ = part.Write([]byte(pairs[i+1]))
		} else {
			_ = form.WriteField(name, pairs[i+1])
		}
	}
	_ = form.Close()
	name, query, _ := strings.Cut(model, "?")
	return m.Post("/api/models/"+name+"/predict?"+query, body.String(), "Content-Type", form.FormDataContentType())
}

func TestTypedPython(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, mesh.Path(typedModels))
	for name, check := range map[string]func(*testing.T, *mesh.Mesh){
		"values":              typedValues,
		"rows that differ":    typedRows,
		"files":               typedFiles,
		"pydantic and images": typedPydantic,
		"predict_batch":       typedBatches,
		"a table":             typedTable,
		"generators":          typedGenerators,
		"other APIs":          typedAPIs,
		"OpenAPI":             typedOpenAPI,
		"the printed lines":   typedBanner,
		"tasks":               typedTasks,
		"an ensemble's steps": typedSteps,
	} {
		t.Run(name, func(t *testing.T) { check(t, m) })
	}
}

const ada = `{"output": [{"word": "Ada", "score": 0.5}]}`

func typedValues(t *testing.T, m *mesh.Mesh) {
	requireOutputs(t, ada, m.Predict("ner", `{"text": "Ada lived here"}`))
	requireOutputs(t, ada, m.Predict("ner", `Ada lived here`))
	requireOutputs(t, ada, m.Post("/api/models/ner/predict", `text=Ada+in+London&top_k=1`, "Content-Type", "application/x-www-form-urlencoded"))
	mesh.RequireError(t, m.Predict("ner", `{"text": "", "topk": 1}`), http.StatusBadRequest, "invalid_input", `did you mean "top_k"?`)
	mesh.RequireError(t, m.Predict("ner", `{"text": "wrong"}`), http.StatusInternalServerError, "model_failed",
		`output "output[0].score": expected a number, found str`)

	requireOutputs(t, `{"doubled": [2], "limit": 5, "boxes": [[1, 2]], "big": false, "tree": {"value": 1, "children": [{"value": "1", "children": []}]},
		"seen": "Color.BLUE b (1, 'x') {7: 1.0} 2024-02-29 Tree(value=1, children=[Tree(value='1', children=[])]) float32 {'p': 1}"}`,
		m.Predict("shapes?param.p=1", `{"values": [1], "boxes": [[1, 2]], "color": "blue", "mode": "b", "pair": [1, "x"], "counts": {"7": 1},
			"day": "2024-02-29", "tree": {"value": 1, "children": [{"value": "1"}]}}`))
	for body, text := range map[string]string{
		`{"values": [], "tree": {"value": 1, "children": [{"valeu": 2}]}}`: `input "tree.children[0].valeu": there is no such field; did you mean "value"?`,
		`{"values": [], "day": "2023-02-29"}`:                              `input "day": expected a date`,
		`{"values": [], "pair": [1]}`:                                      `input "pair": its length must be 2`,
	} {
		mesh.RequireError(t, m.Predict("shapes", body), http.StatusBadRequest, "invalid_input", text)
	}
	require.NotContains(t, m.Broker.Output(), "predict raised ValueError, so the caller gets invalid_input:\" service=model model=shapes", "predict has not run")
}

const (
	differingRows    = `[{"values": [1], "limit": null}, {"values": [], "boxes": [[1, 2], [3, 4]]}, {"values": [1, 2], "limit": 7, "boxes": null, "mode": "b"}]`
	differingOutputs = `{"doubled": [[2], [], [2, 4]], "limit": [null, 5, 7], "boxes": [[], [[1, 2], [3, 4]], []], "tree": [null, null, null],
		"big": [false, false, true], "seen": ["Color.RED a (0, '')", "Color.RED a (0, '') float32", "Color.RED b (0, '')"]}`
)

func typedRows(t *testing.T, m *mesh.Mesh) {
	requireOutputs(t, differingOutputs, m.Predict("shapes", differingRows))
	requireOutputs(t, `{"output": []}`, m.Predict("ner", `[]`))
	requireOutputs(t, `{"embedding": [], "rows": [], "note": []}`, m.Predict("batcher", `[]`))
}

func typedFiles(t *testing.T, m *mesh.Mesh) {
	answer := upload(m, "files", "file@my data.csv", "a,b", "more@1", "x", "more@2", "yz")
	path := mesh.Output[string](t, answer, "path")
	require.Equal(t, ".csv", filepath.Ext(path))
	require.NoDirExists(t, filepath.Dir(path))
	requireOutputs(t, fmt.Sprintf(`{"path": %q, "sizes": [3, 1, 2], "copy": {"b64": "YSxi", "content_type": "text/csv"}}`, path), answer)

	raw := m.Predict("files?output=copy", "%PDF-\xff")
	require.Equal(t, "application/pdf", raw.Header.Get("Content-Type"), raw.Body)
	require.Equal(t, "%PDF-\xff", raw.Body)
	own := filepath.Join(mesh.Folder(t, map[string]string{"secret": "x"}), "secret")
	mesh.RequireError(t, m.Predict("files", fmt.Sprintf(`{"file": %q}`, own)), http.StatusBadRequest, "invalid_input", "never opened")

	require.Equal(t, []int{2}, mesh.Output[[]int](t, m.Predict("files", `{"file": "AP8="}`), "sizes"))

	mesh.RequireError(t, upload(m, "files", "file@a", "x", "crash", "true"), http.StatusInternalServerError, "model_crashed", "")
	left := m.Broker.Await(`crashing with ([^\s"]+)`)
	require.Equal(t, []int{1}, mesh.Output[[]int](t, m.Predict("files", `{"file": {"b64": "eA=="}}`), "sizes"))
	require.NoFileExists(t, left)
}

func typedPydantic(t *testing.T, m *mesh.Mesh) {
	var picture bytes.Buffer
	require.NoError(t, png.Encode(&picture, image.NewGray(image.Rect(0, 0, 3, 2))))
	turned := upload(m, "strict?output=image", "image@a.png", picture.String())
	require.Equal(t, "image/png", turned.Header.Get("Content-Type"), turned.Body)
	config, err := png.DecodeConfig(strings.NewReader(turned.Body))
	require.NoError(t, err)
	require.Equal(t, 2, config.Width)

	with := func(more string) mesh.Answer {
		return m.Predict("strict", fmt.Sprintf(`{"image": %q, %s}`, base64.StdEncoding.EncodeToString(picture.Bytes()), more))
	}
	answer := with(`"options": {"by": 270, "mask": {"b64": "eA=="}}`)
	require.Equal(t, 2, mesh.Output[int](t, answer, "width"))
	require.NotContains(t, answer.Body, "secret")
	for more, text := range map[string]string{
		`"options": {"by": -90}`:    `input "options.by": it must be at least 0`,
		`"options": {"by": 45}`:     `input "options.by": Value error, it must be a right angle`,
		`"options": {"mask": "/x"}`: `input "options.mask": expected a file`,
		`"tag": "A"`:                `input "tag": String should match pattern`,
		`"times": 5`:                `input "times": it must be at most 4`,
	} {
		mesh.RequireError(t, with(more), http.StatusBadRequest, "invalid_input", text)
	}
	mesh.RequireError(t, m.Predict("strict", "no picture"), http.StatusBadRequest, "invalid_input", `input "image": its 10 bytes are not an image`)
	mesh.RequireError(t, with(`"times": 2`), http.StatusInternalServerError, "model_failed", `"width"`)
}

func typedBatches(t *testing.T, m *mesh.Mesh) {
	requireOutputs(t, `{"embedding": [0.82], "rows": 1, "note": "churn"}`, m.Predict("batcher", `{"text": "churn"}`))
	requireOutputs(t, `{"embedding": [[0.82], [0.54, 0.54], [], [0.27]], "rows": [2, 1, 2, 1], "note": ["churn", null, null, null]}`,
		m.Predict("batcher", `[{"text": "churn"}, {"text": "a b", "scale": 2}, {"text": ""}, {"text": "c"}]`))

	var callers sync.WaitGroup
	for i := range 24 {
		callers.Go(func() {
			text, status, want := strings.Repeat("a ", i), http.StatusOK, `"embedding":[`+strings.TrimSuffix(strings.Repeat("0.27,", i), ",")+"]"
			if i%6 == 1 {
				text, status, want = "bad", http.StatusBadRequest, "a bad row"
			}
			answer := m.Predict("batcher", fmt.Sprintf(`{"text": %q}`, text))
			assert.Equal(t, status, answer.Status, answer.Body)
			assert.Contains(t, answer.Body, want)
		})
	}
	callers.Wait()

	vectors := mesh.Decode[struct {
		Data []struct{ Embedding []float64 }
	}](t, m.Post("/v1/embeddings", `{"model": "batcher", "input": ["churn", "stay"]}`))
	require.Equal(t, []float64{0.82, 0.27}, append(vectors.Data[0].Embedding, vectors.Data[1].Embedding...))
}

// runBatch returns what `jetinfer batch` writes to a file of the same kind as its input.
func runBatch(t *testing.T, m *mesh.Mesh, model, extension, input string) string {
	t.Helper()
	dir := mesh.Folder(t, map[string]string{"in" + extension: input})
	output, _ := m.Run("batch", model, filepath.Join(dir, "in"+extension), "--out", filepath.Join(dir, "out"+extension))
	written, err := os.ReadFile(filepath.Join(dir, "out"+extension))
	require.NoError(t, err, output)
	return string(written)
}

func typedTable(t *testing.T, m *mesh.Mesh) {
	const dtypes = " float64 float32 object"
	require.Equal(t, "41.0 0.5 '007'"+dtypes, mesh.Output[string](t, m.Predict("churn", `{"id": 9, "city": "007", "fee": 0.5, "age": 41}`), "output"))
	require.Equal(t, "nan nan nan"+dtypes, mesh.Output[string](t, m.Predict("churn", `{"city": null, "fee": null, "age": null}`), "output"))
	mesh.RequireError(t, m.Predict("churn", `{"city": "", "fee": 1}`), http.StatusBadRequest, "invalid_input", `input "age" is missing`)
	require.Equal(t, "output,error\n41.0 nan 'NA'"+dtypes+",\nnan 1.5 nan"+dtypes+",\n7.0 2.0 '007'"+dtypes+",\n",
		runBatch(t, m, "churn", ".csv", "id,city,age,fee\n1,NA,41,\n2,,,1.5\n3,007,7,2\n"))
}

func typedGenerators(t *testing.T, m *mesh.Mesh) {
	requireOutputs(t, `{"text": "ab", "place": [0, 1]}`, m.Predict("words", `{"prompt": "a b"}`))
	requireOutputs(t, `{"text": ["ab", ""], "place": [[0, 1], []]}`, m.Predict("words", `[{"prompt": "a b"}, {"prompt": ""}]`))
	events := m.Post("/api/models/words/predict", `{"prompt": "a b"}`, "Accept", "text/event-stream").Body
	require.Regexp(t, `(?s)"outputs":{"text":"a","place":0}.*"outputs":{"text":"b","place":1}`, events)

	// Neither row is answered until both have begun.
	requireOutputs(t, `{"output": [[{"among": 2}], [{"among": 2}]]}`, m.Predict("waiter", `[{"among": 2}, {"among": 2}]`))
	require.Contains(t, m.Post("/api/models/waiter/predict", `{"among": 1}`, "Accept", "text/event-stream").Body, `"outputs":{"output":{"among":1}}`)
}

func typedAPIs(t *testing.T, m *mesh.Mesh) {
	v2 := m.Post("/v2/models/shapes/infer", `{"inputs": [{"name": "values", "datatype": "FP64", "shape": [1, 2], "data": [1, 2]},
		{"name": "limit", "datatype": "INT64", "shape": [1], "data": [9]}], "outputs": [{"name": "doubled"}, {"name": "limit"}]}`)
	requireOutputs(t, `[{"name": "doubled", "datatype": "FP64", "shape": [1, 2], "data": [2, 4]}, {"name": "limit", "datatype": "INT64", "shape": [1], "data": [9]}]`, v2)
	mesh.RequireError(t, m.Post("/v2/models/shapes/infer", `{"inputs": [{"name": "values", "datatype": "FP64", "shape": [1, 0], "data": []},
		{"name": "tree", "datatype": "BYTES", "shape": [1], "data": ["{\"value\": []}"]}]}`), http.StatusBadRequest, "invalid_input", `input "tree.value"`)

	require.Contains(t, pyclient.Run(t, mesh.Path("tests/testdata/clients/typed_grpc.py"), m.GRPC), "passed")

	reply, err := m.Connect().Request("jetinfer.infer.ner", []byte(`{"text": "Ada"}`), mesh.Patience)
	require.NoError(t, err)
	requireOutputs(t, ada, mesh.Answer{Status: http.StatusOK, Body: string(reply.Data)})
	printed, _ := m.Run("infer", "ner", "text=Ada Bo", "top_k=1")
	requireOutputs(t, ada, mesh.Answer{Status: http.StatusOK, Body: printed})

	result, err := (&client.Client{URL: m.HTTP}).Predict(t.Context(), "ner", map[string]any{"text": "Ada"}, nil)
	require.NoError(t, err)
	var entities []struct{ Word string }
	require.NoError(t, result.Output("output", &entities))
	require.Equal(t, []struct{ Word string }{{"Ada"}}, entities)

	lines := strings.Split(runBatch(t, m, "shapes", ".jsonl", `{"values": [1], "limit": null}`+"\n"+`{"values": [], "tree": {"value": 1}}`+"\n"), "\n")
	require.Contains(t, lines[0], `"doubled":[2],"limit":null,"boxes":[],"tree":null`)
	require.Contains(t, lines[1], `"doubled":[],"limit":5,"boxes":[],"tree":{"value":1,"children":[]}`)
	require.Equal(t, "output,error\n\"[{\"\"word\"\":\"\"Ada\"\",\"\"score\"\":0.5}]\",\n[],\n", runBatch(t, m, "ner", ".csv", "text,top_k\nAda,\nAda,0\n"))
}

func typedTasks(t *testing.T, m *mesh.Mesh) {
	run := func(model, body string) string {
		id := mesh.Decode[struct{ ID string }](t, m.Post("/api/models/"+model+"/tasks", body)).ID
		require.Equal(t, "succeeded", mesh.Decode[struct{ State string }](t, m.Get("/api/tasks/"+id+"?wait=60s")).State)
		return "/api/tasks/" + id + "/result"
	}
	requireOutputs(t, differingOutputs, m.Get(run("shapes", differingRows)))
	requireOutputs(t, `{"text": "ab", "place": [0, 1]}`, m.Get(run("words", `{"prompt": "a b"}`)))
	mesh.RequireError(t, m.Post("/api/models/ner/tasks", `{"text": 1}`), http.StatusBadRequest, "invalid_input", `input "text"`)

	dir := mesh.Folder(t, map[string]string{"later/model.py": mesh.Read(t, typedModels+"/ner/model.py")})
	m.Push(dir)
	m.Replica("model", "later")
	result := run("later", `{"text": "Ada"}`)
	mesh.Write(t, dir, map[string]string{
		"later/model.yaml": "{inputs: [{name: x, datatype: FP32, shape: [-1]}], outputs: [{name: output, datatype: BYTES, shape: [-1]}]}",
		"later/model.py":   "class Model:\n    def predict(self, inputs): ...\n",
	})
	m.Push(dir, "--force")
	requireOutputs(t, ada, m.Get(result))
}

func typedSteps(t *testing.T, m *mesh.Mesh) {
	requireOutputs(t, `{"big": [false], "names": ["Ada"]}`, m.Predict("route", `{"text": "Ada"}`))
	requireOutputs(t, `{"big": [false, true, false, false], "names": ["Ada", "[{\"word\":\"Bo\",\"score\":0.5}]", "", "c"]}`, m.Predict("route", `{"text": ["Ada", "a Bo", "", "c"]}`))
}

func TestTypedPythonAtPush(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	const class = "\nclass Model:\n    def predict(self, %s: ...\n"
	for source, want := range map[string]string{
		fmt.Sprintf(class, "inputs)"):                          `model.yaml must declare inputs and outputs`,
		fmt.Sprintf(class, "text: str, k=1)"):                  `argument "k": it needs a type hint`,
		fmt.Sprintf(class, "x: int) -> complex"):               `complex is not a type that can be sent`,
		"import os\nassert os.getenv('JETINFER_NATS')":         `(?s)m/model.py", line 2, in <module>.*AssertionError`,
		"import os\nprint('so long', flush=True)\nos._exit(3)": `(?s)exit status 3.*so long`,
	} {
		output, code := m.Run("push", mesh.Folder(t, map[string]string{"m/model.py": source}))
		require.NotZero(t, code, output)
		require.Regexp(t, want, output)
		require.NotContains(t, output, "jetinfer-push-")
	}

	mark := filepath.Join(t.TempDir(), "ran")
	dir := mesh.Folder(t, map[string]string{
		"m/model.py":   fmt.Sprintf("open(%q, 'w')", mark) + fmt.Sprintf(class, "x: int) -> int"),
		"m/model.yaml": "batch: true",
		"e/model.yaml": "{inputs: [{name: x, datatype: INT64, shape: [-1]}], steps: {s: {model: m, inputs: {x: x}}}, outputs: [{name: y, from: s.output}]}",
	})
	output, code := m.Run("check", dir)
	require.Zero(t, code, output)
	require.Contains(t, output, "m version 1 (python): not fully checked, since its signature is read by importing model.py")
	require.Contains(t, output, `e version 1 (ensemble): not fully checked, since step "s" calls "m"`)
	require.NoFileExists(t, mark)
}
