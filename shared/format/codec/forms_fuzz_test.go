package codec_test

import (
	"fmt"
	"math"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// FuzzMultipart also varies the Content-Type, which holds the boundary.
func FuzzMultipart(f *testing.F) {
	f.Add(formType, form(field("age", "1"), field("age", "2"), file("city", "a.txt", "\xff"), file("city", "", ""), field("x", "[1, 2]")))
	f.Add(`Multipart/Form-Data; boundary="Edge"; charset=utf-8`, form(field("text", ""), field("text_pair", "--Edge")))
	f.Add(formType, []byte("--Edge\r\nContent-Length: 99999999999\r\nContent-Transfer-Encoding: quoted-printable\r\n\r\n=4"))
	f.Fuzz(func(t *testing.T, contentType string, body []byte) {
		for _, v := range []*spec.Version{textModel(), tableModel()} {
			requireSoundDecoding(t, len(contentType)+len(body), func() (codec.Call, error) { return codec.DecodePredict(v, contentType, body) })
		}
	})
}

// FuzzShape sends the same claims as /v2 JSON and as gRPC has them. Both must be judged alike.
func FuzzShape(f *testing.F) {
	for _, shape := range [][2]int64{{2, 2}, {-2, -2}, {1 << 32, 1 << 32}, {1 << 40, 1}, {1 << 40, 0}, {0, 1 << 40}, {math.MinInt64, 2}} {
		f.Add(shape[0], shape[1], uint8(tensor.FP32), []byte("1234567812345678"))
		f.Add(shape[0], shape[1], uint8(tensor.Bytes), []byte{})
	}
	f.Fuzz(func(t *testing.T, rows, columns int64, number uint8, data []byte) {
		datatype := tensor.Datatype(number)
		v := model(input("x", datatype, -1, -1))
		text := fmt.Sprintf(`{"inputs": [{"name": "x", "datatype": %q, "shape": [%d, %d], "parameters": {"binary_data_size": %d}}]}`,
			datatype, rows, columns, len(data))
		infertest.Proportionate(t, len(data), func() {
			call, textErr := decodeBinary(v, text, string(data))
			raw, rawErr := codec.RawInput(v, "x", datatype.String(), []int64{rows, columns}, data)
			if require.Equal(t, infertest.Refused(t, textErr), infertest.Refused(t, rawErr)); rawErr != nil {
				return
			}
			requireInputs(t, call, raw)
			if !infertest.Refused(t, v.CheckRequest(&infer.Request{Inputs: call.Inputs})) {
				require.LessOrEqual(t, raw.Rows(), max(len(data), 1<<16))
			}
		})
	})
}

func FuzzQueryParameters(f *testing.F) {
	f.Add(`param.k=5&param.lang=en&param.list=[1,"a"]&other=1`)
	f.Add("param.=1&param.a=%ff&param.b=1&param.b=2")
	f.Fuzz(func(t *testing.T, text string) {
		query, _ := url.ParseQuery(text)
		parameters, err := codec.QueryParameters(query)
		if infertest.Refused(t, err) {
			return
		}
		values, err := parameters.Map()
		require.NoError(t, err)
		for key := range query {
			if name, ok := strings.CutPrefix(key, "param."); ok {
				require.Contains(t, values, name)
			}
		}
	})
}
