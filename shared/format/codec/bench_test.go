package codec_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// benchSizes are a small row of features and a 224 x 224 colour image.
var benchSizes = [...]int{64, 3 * 224 * 224}

// randomValues print with up to 17 digits, as Python's floats do.
func randomValues(n int) []float64 {
	random := rand.New(rand.NewPCG(1, 2))
	values := make([]float64, n)
	for i := range values {
		values[i] = random.NormFloat64()
	}
	return values
}

func BenchmarkDecode(b *testing.B) {
	v := model(input("x", tensor.FP32, -1, -1))
	for _, n := range benchSizes {
		data, err := json.Marshal(randomValues(n))
		require.NoError(b, err)
		for _, test := range [][2]string{
			{"predict", fmt.Sprintf(`{"x": [%s]}`, data)},
			{"v2", withX(fmt.Sprintf(`"shape": [1, %d], "data": %s`, n, data))},
		} {
			b.Run(fmt.Sprintf("%s/%d", test[0], n), func(b *testing.B) {
				body := []byte(test[1])
				b.SetBytes(int64(len(body)))
				b.ReportAllocs()
				for b.Loop() {
					if _, err := codec.Decode(v, jsonType, body); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}

func BenchmarkEncodeAnswer(b *testing.B) {
	for _, n := range []int{10, 1000} {
		outputs := []tensor.Tensor{tensor.FromFloat64s("y", tensor.FP32, tensor.Shape{1, n}, randomValues(n))}
		for form, name := range []string{codec.Predict: "predict", codec.V2: "v2"} {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				b.ReportAllocs()
				var buf codec.Answer
				for b.Loop() {
					var err error
					if buf, err = codec.EncodeAnswer(buf.Body, codec.Call{Form: codec.Form(form)}, "m", 1, outputs); err != nil {
						b.Fatal(err)
					}
				}
			})
		}
	}
}
