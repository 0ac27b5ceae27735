package codec_test

import (
	"encoding/binary"
	"net/url"
	"strings"
	"testing"
	"unicode/utf16"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const (
	jsonType = "application/json"
	curlType = "application/x-www-form-urlencoded"
	rawType  = "application/octet-stream"
)

func input(name string, datatype tensor.Datatype, shape ...int) tensor.Info {
	return tensor.Info{Name: name, Datatype: datatype, Shape: shape}
}

func optional(info tensor.Info) tensor.Info {
	info.Optional = true
	return info
}

func model(inputs ...tensor.Info) *spec.Version {
	return &spec.Version{Model: "m", Number: 1, Inputs: inputs,
		Outputs: []tensor.Info{input("y", tensor.FP32, -1), input("z", tensor.Bytes, -1)}}
}

func pairModel() *spec.Version { return model(input("x", tensor.FP32, -1, 2)) }

func textModel() *spec.Version {
	return model(input("text", tensor.Bytes, -1), optional(input("text_pair", tensor.Bytes, -1)))
}

func tableModel() *spec.Version {
	return model(input("age", tensor.Int64, -1, 1), input("city", tensor.Bytes, -1), optional(input("x", tensor.FP32, -1, 2)))
}

func floats(name string, shape tensor.Shape, values ...float32) tensor.Tensor {
	return tensor.New(name, shape, values)
}

func texts(name string, shape tensor.Shape, values ...string) tensor.Tensor {
	return tensor.NewBytes(name, shape, values)
}

// requireInputs does not tell nil slices from empty ones.
func requireInputs(t require.TestingT, call codec.Call, want ...tensor.Tensor) {
	require.Len(t, call.Inputs, len(want))
	for i, got := range call.Inputs {
		require.NoError(t, got.Validate())
		require.Equal(t, want[i].Name, got.Name)
		require.Equal(t, want[i].Datatype, got.Datatype)
		require.Equal(t, want[i].Shape.String(), got.Shape.String())
		require.Equal(t, string(want[i].Data), string(got.Data))
	}
}

func requireError(t *testing.T, err error, code infer.Code, message string) {
	t.Helper()
	require.ErrorContains(t, err, message)
	require.Equal(t, code, infer.AsError(err).Code)
}

func TestDecodeTellsTheFormsApart(t *testing.T) {
	ownInputs := model(input("inputs", tensor.Bytes, -1), optional(input("id", tensor.Bytes, -1)))
	const described = `[{"data":["a"],"shape":[1],"datatype":"BYTES","name":"inputs"}]`
	for _, test := range []struct {
		model       *spec.Version
		contentType string
		body        string
		form        codec.Form
	}{
		{pairModel(), "", `{"x":[1,2]}`, codec.Predict},
		{pairModel(), "", `[{"x":[1,2]}]`, codec.Predict},
		{pairModel(), "", `{"model_name":"m","inputs":[{"name":"x","datatype":"FP32","shape":[1,2],"data":[1,2]}]}`, codec.V2},
		{pairModel(), "", `{"inputs":[]}`, codec.V2},
		{ownInputs, "", `{"id":"7","inputs":` + described + `}`, codec.V2},
		{ownInputs, rawType, `{"inputs":` + described + `}`, codec.Predict},
		{ownInputs, "", `{"id":"7","inputs":["name"]}`, codec.Predict},
		{ownInputs, "", `{"inputs":[{"b64":"YQ=="}]}`, codec.Predict},
		{ownInputs, "", `{"inputs":[]}`, codec.Predict},
		{ownInputs, "", `{"inputs":"a"}`, codec.Predict},
		{ownInputs, "", "\x89PNG", codec.Predict},
	} {
		call, err := codec.Decode(test.model, test.contentType, []byte(test.body))
		require.NoError(t, err, test.body)
		require.Equal(t, test.form, call.Form, test.body)
	}
}

func TestBodiesSavedOnWindows(t *testing.T) {
	inUTF16 := func(order binary.AppendByteOrder, text string) (body []byte) {
		for _, unit := range utf16.Encode([]rune(text)) {
			body = order.AppendUint16(body, unit)
		}
		return body
	}
	for _, text := range []string{
		"\r\n{\"text\": \"né 😀\"}\r\n",
		`[{"text": "né 😀"}]`,
		`{"inputs": [{"name": "text", "datatype": "BYTES", "shape": [1], "data": ["né 😀"]}]}`,
	} {
		for _, body := range [][]byte{
			[]byte("\ufeff" + text),
			inUTF16(binary.LittleEndian, "\ufeff"+text), inUTF16(binary.BigEndian, "\ufeff"+text),
		} {
			call, err := codec.Decode(textModel(), "", body)
			require.NoError(t, err)
			requireInputs(t, call, texts("text", tensor.Shape{1}, "né 😀"))
		}
		for _, body := range [][]byte{inUTF16(binary.LittleEndian, text), inUTF16(binary.BigEndian, text)} {
			_, err := codec.Decode(textModel(), "", body)
			requireError(t, err, infer.InvalidInput, "UTF-16 without a byte order mark")
			_, err = codec.DecodeV2(textModel(), body)
			requireError(t, err, infer.InvalidInput, "UTF-16 without a byte order mark")
		}
	}
}

func TestCallSharesNoMemoryWithItsBody(t *testing.T) {
	for _, text := range []string{`abc`, `{"text":"abc"}`, `{"inputs":[{"name":"text","datatype":"BYTES","shape":[1],"data":["abc"]}]}`} {
		body := []byte(text)
		call, err := codec.Decode(textModel(), "", body)
		require.NoError(t, err)
		clear(body)
		requireInputs(t, call, texts("text", tensor.Shape{1}, "abc"))
	}
}

func TestQueryParameters(t *testing.T) {
	read := func(text string) (infer.Parameters, error) {
		query, err := url.ParseQuery(text)
		require.NoError(t, err)
		return codec.QueryParameters(query)
	}
	for query, want := range map[string]infer.Parameters{
		`version=2`: ``,
		`param.k=9007199254740993&param.b=true&output=y`: `{"b":true,"k":9007199254740993}`,
		`param.lang=en&param.zip=007&param.empty=`:       `{"empty":"","lang":"en","zip":"007"}`,
		`param.s="1"&param.o={"b":1,+"a":[2]}`:           `{"o":{"a":[2],"b":1},"s":"1"}`,
		`param.a=1,"b":2`:                                `{"a":"1,\"b\":2"}`,
	} {
		got, err := read(query)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
	for query, message := range map[string]string{
		`param.=1`:            "needs a name",
		`param.k=1&param.k=2`: "?param.k is given 2 times",
		`param.k=%E9`:         "not UTF-8",
	} {
		_, err := read(query)
		requireError(t, err, infer.InvalidInput, message)
	}
	_, err := read("param.k=" + strings.Repeat("a", infer.MaxParametersSize))
	requireError(t, err, infer.TooLarge, "the limit is 65536")
}
