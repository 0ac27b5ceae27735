package cli

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/onnxtest"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// quantisedArgMax picks the largest of four numbers after dynamic quantisation. Beside a row of large numbers, small ones
// all round to the same, and it picks the first. It ignores positive numbers, so the probe's made-up rows show nothing.
func quantisedArgMax() string {
	g := onnxtest.New()
	x := g.Op("Min", g.Input("x", tensor.FP32, "rows", 4), tensor.New("", nil, []float32{0}))
	return g.Output("y", g.Op("ArgMax", g.Ops(3, "DynamicQuantizeLinear", x)[0], onnxtest.With{"axis": 1}), tensor.Int64, "rows", 1).File()
}

// firstOf gives the first so many numbers of each row, in a dimension with the given name.
func firstOf(count int, name string) string {
	g := onnxtest.New()
	first := g.Op("Slice", g.Input("x", tensor.FP32, "rows", "length"), []int{0}, []int{count}, []int{1})
	return g.Output("y", first, tensor.FP32, "rows", name).File()
}

func TestAnswersDoNotDependOnOtherCallers(t *testing.T) {
	t.Parallel()
	const padded = "batch: {max_rows: 2, max_wait: 50s, pad: {x: -1}}"
	m := mesh.New(t)
	m.Push(mesh.Folder(t, map[string]string{
		"quantised/model.onnx": quantisedArgMax(),
		"triton/1/model.onnx":  quantisedArgMax(),
		"triton/config.pbtxt":  "max_batch_size: 8 instance_group {kind: KIND_CPU}",
		"named/model.onnx":     firstOf(1000, "length"),
		"named/model.yaml":     padded,
		"capped/model.onnx":    firstOf(3, "kept"),
		"capped/model.yaml":    strings.Replace(padded, "50s", "100ms", 1),
	}))
	m.Gateway()
	replica := m.Start("model")
	replica.AwaitNth(4, "msg=serving")

	for _, model := range []string{"quantised", "triton"} {
		require.Regexp(t, "one by one.* model="+model+" .*operator DynamicQuantizeLinear", replica.Output())
		random, table := rand.New(rand.NewPCG(1, 2)), "a,b,c,d\n"
		var bodies, want []string
		for row := range 64 {
			values, best := []any{-1.0, -1.0, -1.0, -1.0}, random.IntN(4)
			values[best] = -0.5
			if row%4 == 0 {
				values[(best+1)%4] = -9000.0
				values[(best+2)%4], values[(best+3)%4] = -900.0, -900.0
			}
			line := fmt.Sprintf("%v,%v,%v,%v", values...)
			table, bodies, want = table+line+"\n", append(bodies, `{"x": [[`+line+`]]}`), append(want, fmt.Sprint(best))
		}
		job := newBulkJob(t, m, model, table)
		job.ends(0, "")
		rows := job.rows()
		column := slices.Index(rows[0], "y")
		for i, answer := range textCallTogether(m, model, bodies) {
			require.Equal(t, want[i], fmt.Sprint(mesh.Output[[][]int](t, answer, "y")[0][0]), model)
			require.Equal(t, want[i], rows[1+i][column], model)
		}
	}

	for model, want := range map[string][]int{"named": {1, 2, 3, 4}, "capped": {1, 2, 3}} {
		answers := textCallTogether(m, model, []string{`{"x": [[5, 6]]}`, `{"x": [[1, 2, 3, 4]]}`})
		require.Equal(t, [][]int{{5, 6}}, mesh.Output[[][]int](t, answers[0], "y"))
		require.Equal(t, [][]int{want}, mesh.Output[[][]int](t, answers[1], "y"))
	}
	require.Regexp(t, "true length is not known.* model=capped .*output=y", replica.Output())
	require.NotRegexp(t, "true length is not known.* model=named", replica.Output())
}
