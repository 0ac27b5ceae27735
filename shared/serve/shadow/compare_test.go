package shadow

import (
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func row[T tensor.Element](values ...T) tensor.Tensor {
	return tensor.New("y", tensor.Shape{1, len(values)}, values)
}

func text(value string) tensor.Tensor { return tensor.NewBytes("y", tensor.Shape{1}, []string{value}) }

func compareOne(contentType string, a, b tensor.Tensor) []status.OutputComparison {
	v := &spec.Version{Outputs: []tensor.Info{{Name: "y", ContentType: contentType}, {Name: "unasked"}}}
	return compare(v, []tensor.Tensor{a}, []tensor.Tensor{b}, 0.01)
}

func TestCompare(t *testing.T) {
	null := tensor.Box("y", []tensor.Cell{{Kind: tensor.CellNull}})
	for name, c := range map[string]struct {
		contentType string
		a, b        tensor.Tensor
		agrees      bool
		difference  float64
	}{
		"near floats":        {"", row(0, 0.5), row(0.005, 0.5), true, 0.005},
		"large, near":        {"", row(1000.0), row(1005.0), true, 5},
		"far, and coarse":    {"", row(0.0), row(73125.5), false, 73000},
		"another precision":  {"", row[float32](0.5), row(0.5), true, 0},
		"NaN in both":        {"", row(math.NaN(), 1), row(math.NaN(), 1.001), true, 0.001},
		"NaN in one":         {"", row(1.0), row(math.NaN()), false, 0},
		"infinite":           {"", row(math.Inf(1)), row(1.0), false, 0},
		"labels":             {"", row[int64](1000), row[int64](1001), false, 0},
		"long labels":        {"", row[int64](1 << 60), row[int64](1<<60 + 1), false, 0},
		"narrower labels":    {"", row[int64](3), row[int32](3), true, 0},
		"shapes":             {"", row(1.0), row(1.0, 1.0), false, 0},
		"text":               {"", text("1.0"), text("1.00"), false, 0},
		"text and a number":  {"", text("1"), tensor.New("y", tensor.Shape{1}, []int64{1}), false, 0},
		"missing":            {"", text("a"), text("a").Renamed("z"), false, 0},
		"null":               {"", null, row(0.0), false, 0},
		"boxed numbers":      {"", tensor.Box("y", row(0.5).Cells()), row(0.502), true, 0.002},
		"JSON":               {spec.ContentJSON, text(`{"a":[0.5,"x"],"b":null}`), text(`{"b":null,"a":[0.502,"x"]}`), true, 0.002},
		"a label in JSON":    {spec.ContentJSON, text(`[1000]`), text(`[1001]`), false, 0},
		"another key":        {spec.ContentJSON, text(`{"a":null}`), text(`{"b":null}`), false, 0},
		"a list for a value": {spec.ContentJSON, text(`"a"`), text(`["a"]`), false, 0},
	} {
		require.Equal(t, []status.OutputComparison{{Name: "y", Agrees: c.agrees, Difference: c.difference}}, compareOne(c.contentType, c.a, c.b), name)
	}
}

func FuzzCompare(f *testing.F) {
	f.Add(`{"a":[1e308,2]}`, `{"a":[-1.7e308,{}]}`)
	f.Add("\xffjetinferN", "\xffjetinferT\x0b\x00abcd")
	f.Fuzz(func(t *testing.T, a, b string) {
		require.True(t, compareOne(spec.ContentJSON, text(a), text(a))[0].Agrees)
		difference := compareOne(spec.ContentJSON, text(a), text(b))[0].Difference
		require.True(t, difference >= 0 && !math.IsInf(difference, 0), "a report could not carry %v", difference)
	})
}
