package codec_test

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const urlForm = "application/x-www-form-urlencoded"

func holding(name, contentType string, optional bool) tensor.Info {
	return tensor.Info{Name: name, Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: contentType, Optional: optional}
}

// mirror is a typed model whose outputs are its inputs.
func mirror(t testing.TB, schemas map[string]string, infos ...tensor.Info) *spec.Version {
	v := &spec.Version{Model: "m", Runtime: spec.RuntimePython, Inputs: infos, Outputs: infos, Typed: spec.NewTyped(infos, infos)}
	for i, property := range v.Typed.Inputs.Properties {
		if text, ok := schemas[property.Name]; ok {
			v.Typed.Inputs.Properties[i].Schema = &spec.Schema{}
			require.NoError(t, json.Unmarshal([]byte(text), v.Typed.Inputs.Properties[i].Schema))
		}
	}
	v.Typed.Outputs = v.Typed.Inputs
	return v
}

func wide(t testing.TB) *spec.Version {
	v := mirror(t, map[string]string{
		"k":    `{"anyOf": [{"type": "integer", "minimum": 1}, {"type": "null"}], "default": 3}`,
		"xs":   `{"type": "array", "items": {"type": "number"}}`,
		"mode": `{"type": "string", "enum": ["a", "b"]}`,
		"docs": `{"type": "array", "items": {"type": "object", "additionalProperties": false, "required": ["title"], "properties": {
			"title": {"type": "string"}, "scan": {"type": "string", "format": "binary"}, "at": {"type": "array", "items": {"type": "number"}}}}}`,
		"tree":   `{"$ref": "#/$defs/Tree"}`,
		"either": `{"anyOf": [{"type": "string", "format": "binary"}, {"type": "string"}]}`,
	},
		holding("text", spec.ContentText, false),
		tensor.Info{Name: "k", Datatype: tensor.Int64, Shape: tensor.Shape{-1}, Optional: true},
		tensor.Info{Name: "xs", Datatype: tensor.FP64, Shape: tensor.Shape{-1, -1}, Optional: true},
		tensor.Info{Name: "box", Datatype: tensor.FP32, Shape: tensor.Shape{-1, -1, 2}, Optional: true},
		tensor.Info{Name: "flag", Datatype: tensor.Bool, Shape: tensor.Shape{-1}, Optional: true},
		holding("mode", spec.ContentText, true), holding("docs", spec.ContentJSON, true), holding("tree", spec.ContentJSON, true),
		holding("file", spec.ContentAny, true), holding("image", "image/*", true), holding("either", spec.ContentJSON, true),
	)
	const branch = `{"type": "array", "items": {"$ref": "#/$defs/Tree"}}`
	require.NoError(t, json.Unmarshal([]byte(`{"Tree": {"anyOf": [{"type": "integer"}, `+branch+`, `+branch+`]}}`), &v.Typed.Defs))
	return v
}

// reflected is the "outputs" of the answer that repeats what a body was read as.
func reflected(t testing.TB, v *spec.Version, contentType, body string) (string, error) {
	call, err := codec.DecodePredict(v, contentType, []byte(body))
	if err != nil {
		return "", err
	}
	for _, input := range call.Inputs {
		require.NoError(t, input.Validate())
	}
	if err := v.CheckRequest(&infer.Request{Inputs: call.Inputs}); err != nil {
		return "", err
	}
	answer, err := codec.EncodeAnswer(nil, call, "m", 1, call.Inputs)
	require.NoError(t, err)
	var decoded struct{ Outputs json.RawMessage }
	require.NoError(t, json.Unmarshal(answer.Body, &decoded), string(answer.Body))
	return string(decoded.Outputs), nil
}

func TestTypedBodies(t *testing.T) {
	for _, test := range []struct{ contentType, body, want string }{
		{"", `{"text": "a", "k": 2.0, "xs": [1, 2], "box": []}`, `{"text": "a", "k": 2, "xs": [1, 2], "box": []}`},
		{urlForm, `{"text": "a", "k": null}`, `{"text": "a", "k": null}`},
		{"", `[{"text": "a", "k": 1, "xs": [1]}, {"text": "b", "xs": [1, 2]}, {"text": "c", "k": null, "xs": []}]`,
			`{"text": ["a", "b", "c"], "k": [1, null, null], "xs": [[1], [1, 2], []]}`},
		{"", `[{"text": "a"}]`, `{"text": ["a"]}`},
		{"", `{"text": "", "docs": [{"title": "t", "scan": "data:text/csv;base64,YQ==", "at": ` + packed[int8](tensor.Shape{2}, 1, 2) + "}\n]}",
			`{"text": "", "docs": [{"title": "t", "scan": {"b64": "YQ==", "content_type": "text/csv"}, "at": [1, 2]}]}`},
		{"", `{"text": "", "file": {"b64": "YQ", "content_type": "text/csv"}, "image": "/9j/4A=="}`,
			`{"text": "", "file": {"b64": "YQ==", "content_type": "text/csv"}, "image": {"b64": "/9j/4A==", "content_type": "image/jpeg"}}`},
		{"", `[{"text": "", "file": "AP8="}, {"text": "", "file": "AAEC\nAwQF"}, {"text": "", "file": "Zm9v"}]`,
			`{"text": ["", "", ""], "file": [{"b64": "AP8=", "content_type": "application/octet-stream"},
				{"b64": "AAECAwQF", "content_type": "application/octet-stream"}, {"b64": "Zm9v", "content_type": "text/plain; charset=utf-8"}]}`},
		{"", `[{"text": "", "either": "AP8="}, {"text": "", "either": "data:;base64,AP8="}]`, `{"text": ["", ""], "either": ["AP8=", {"b64": "AP8="}]}`},
		{urlForm, `text=a+b%26&k=&xs=1&xs=2.5&flag=on&mode=&tree=[1,[2]]`, `{"text": "a b&", "xs": [1, 2.5], "flag": true, "tree": [1, [2]]}`},
		{urlForm, `text=null&k=null&xs=7`, `{"text": "null", "k": null, "xs": [7]}`},
		{"text/plain", "\ufeffjust text", `{"text": "just text"}`},
		{"application/octet-stream", `{"text": 1}`, `{"text": "{\"text\": 1}"}`},
	} {
		got, err := reflected(t, wide(t), test.contentType, test.body)
		require.NoError(t, err, test.body)
		require.JSONEq(t, test.want, got, test.body)
	}
}

func TestTypedRefusals(t *testing.T) {
	for body, want := range map[string]string{
		`{}`:                         `input "text" is missing; model "m" takes a JSON object such as {"text": "text"}`,
		`{"txet": "a"}`:              `has no input "txet"; did you mean "text"?`,
		`txet=a`:                     `did you mean "text"?`,
		`text=a&text=b`:              `input "text" is given 2 times`,
		`text=a&k=many`:              `input "k": expected a whole number, found "many"`,
		`{"text": ["a", "b"]}`:       `input "text": expected text, found ["a", "b"]`,
		`["a", "b"]`:                 `row 0 must be an object`,
		`{"text": null}`:             `input "text": it cannot be null`,
		`{"text": "a", "text": "b"}`: `given twice`,
		`[{"text": "a"}, {"text": "b", "k": 1.5}]`: `row 1: input "k": expected a whole number, found 1.5`,
		`{"text": "", "k": 0}`:                     `input "k": it must be at least 1, not 0`,
		`{"text": "", "k": 1e19}`:                  `out of range for INT64`,
		`{"text": "", "xs": [1, null]}`:            `input "xs[1]": expected a number, found null`,
		`{"text": "", "box": [1, 2]}`:              `input "box": expected the shape [-1, 2], found [2]`,
		`{"text": "", "mode": "c"}`:                `input "mode": expected one of "a", "b", found "c"`,
		`{"text": "", "docs": [{"titel": ""}]}`:    `input "docs[0].titel": there is no such field; did you mean "title"?`,
		`{"text": "", "docs": [{}]}`:               `input "docs[0].title": it is missing`,
		`{"text": "", "file": "test"}`:             `input "file": expected a file`,
		`{"text": "", "file": "/Users/me/scan01"}`: `input "file": expected a file`,
		`{"text": "", "file": "README"}`:           `input "file": expected a file`,
		`{"text": "", "image": "cat.png"}`:         `a path or a URL is never opened`,
		`{"text": "", "docs": [{"title": "",]}`:    `invalid JSON at line 1`,
		`{"text": "", "tree": ` + strings.Repeat("[", 28) + `"x"` + strings.Repeat("]", 28) + `}`: `too many values that might be of several types`,
	} {
		_, err := reflected(t, wide(t), urlForm, body)
		requireError(t, err, infer.InvalidInput, want)
	}
}

func TestListsAsRowsAndTables(t *testing.T) {
	pairs := mirror(t, nil, holding("query", spec.ContentText, false), holding("document", spec.ContentText, false))
	pairs.Typed.ListsAreRows = true
	table := mirror(t, nil, input("age", tensor.Int64, -1), input("fee", tensor.FP64, -1), holding("city", spec.ContentText, false))
	table.Typed.Table, table.Typed.ListsAreRows = true, true
	for _, test := range []struct {
		v          *spec.Version
		body, want string
	}{
		{pairs, `{"query": "q", "document": "d"}`, `{"query": "q", "document": "d"}`},
		{pairs, `{"query": "q", "document": ["a", "b"]}`, `{"query": ["q", "q"], "document": ["a", "b"]}`},
		{pairs, `query=q&document=a&document=b`, `{"query": ["q", "q"], "document": ["a", "b"]}`},
		{pairs, `{"query": "q", "document": []}`, `{"query": [], "document": []}`},
		{pairs, `{"query": ["q"], "document": ["a", "b"]}`, `lists of rows, but have 1 and 2`},
		{table, `{"id": 7, "city": "NA", "fee": null, "age": null}`, `{"age": null, "fee": null, "city": "NA"}`},
		{table, `{"city": [null, "007"], "fee": 1, "age": [3, null]}`, `{"age": [3, null], "fee": [1, 1], "city": [null, "007"]}`},
		{table, `age=&fee=2&city=&id=1`, `{"age": null, "fee": 2, "city": null}`},
		{table, `[{"age": 1, "fee": 1, "city": ""}, {"age": 1, "fee": 1}]`, `row 1: input "city" is missing`},
	} {
		got, err := reflected(t, test.v, urlForm, test.body)
		if strings.HasPrefix(test.want, "{") {
			require.NoError(t, err, test.body)
			require.JSONEq(t, test.want, got, test.body)
		} else {
			requireError(t, err, infer.InvalidInput, test.want)
		}
	}

	_, err := reflected(t, pairs, "", fmt.Sprintf(`{"query": %q, "document": [%s""]}`, strings.Repeat("q", 1<<16), strings.Repeat(`"",`, 1<<12)))
	requireError(t, err, infer.TooLarge, "send fewer at a time")
}

func TestRowsThatDifferAreNoTensors(t *testing.T) {
	v := wide(t)
	call, err := codec.DecodePredict(v, "", []byte(`[{"text": "a", "xs": [1]}, {"text": "b", "xs": [2, 3]}]`))
	require.NoError(t, err)
	_, err = (&codec.Call{Form: codec.V2}).Classified(v, call.Inputs)
	requireError(t, err, infer.InvalidInput, `the rows of output "xs" differ`)

	second, err := (&codec.Call{Form: codec.V2}).Classified(v, call.Inputs[1].SplitRows([]int{1, 1})[1:])
	require.NoError(t, err)
	require.Equal(t, []tensor.Tensor{tensor.New("xs", tensor.Shape{1, 2}, []float64{2, 3})}, second)

	v.Typed = nil
	requireError(t, v.CheckRequest(&infer.Request{Inputs: call.Inputs}), infer.InvalidInput, "only a typed model")
}

func TestExactTypedAnswer(t *testing.T) {
	call, err := codec.DecodePredict(wide(t), "", []byte(`{"text": "", "k": 2, "xs": [2, 0.5, -Infinity], "box": [[1, 2]]}`))
	require.NoError(t, err)
	call.Exact = true
	require.Contains(t, answer(t, call, call.Inputs...), `"k":2,"xs":[2.0,0.5,-Infinity],"box":`+packed[float32](tensor.Shape{1, 2}, 1, 2))
}

func FuzzTyped(f *testing.F) {
	for _, body := range []string{
		`[{"text": "a", "k": null, "xs": [1], "box": [[1, 2]]}, {"text": "b", "xs": [], "flag": true, "mode": "a", "tree": [[1], 2]}]`,
		`{"text": ["a"], "docs": [{"title": "", "scan": {"b64": ""}, "at": ` + packed(tensor.Shape{1}, 1.0) + `}], "file": "data:;base64,AA"}`,
		`text=a&xs=1&xs=2&docs={"title":""}&tree=1`,
		"--b\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a.csv\"\r\n\r\nx\r\n--b\r\nContent-Disposition: form-data; name=\"text\"\r\n\r\n\r\n--b--\r\n",
		"\xffjetinferT\x0b\x01\x01\x00\x00\x00abcd",
	} {
		f.Add(body, uint8(0))
	}
	v := wide(f)
	f.Fuzz(func(t *testing.T, body string, switches uint8) {
		v.Typed.ListsAreRows, v.Typed.Table = switches&1 != 0, switches&2 != 0
		cell := tensor.ReadCell([]byte(body))
		require.Equal(t, cell, tensor.Box("x", []tensor.Cell{cell}).Cells()[0])
		for _, contentType := range []string{"", urlForm, "multipart/form-data; boundary=b"} {
			if _, err := reflected(t, v, contentType, body); err != nil {
				require.True(t, infer.AsError(err).Code.BadRequest(), err)
			}
		}
	})
}
