package bulk

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func input(name string, datatype tensor.Datatype, shape ...int) tensor.Info {
	return tensor.Info{Name: name, Datatype: datatype, Shape: shape}
}

// firstRequest describes the inputs that the first row of a file becomes, or why there are none.
func firstRequest(t *testing.T, infos []tensor.Info, content string, config Config) string {
	config.Input = filepath.Join(t.TempDir(), "in.txt")
	require.NoError(t, os.WriteFile(config.Input, []byte(content), 0o644))
	j := &job{Config: config, progress: newProgress(io.Discard), target: &target{Version: &spec.Version{Model: "m", Number: 1, Inputs: infos}}}
	if err := j.plan(t.Context()); err != nil {
		return "refused: " + err.Error()
	}
	for source, err := range j.mapping.table.Rows(t.Context()) {
		require.NoError(t, err)
		r := j.mapping.read(source)
		if r.err != nil {
			return "row: " + r.err.Error()
		}
		var parts []string
		for _, in := range r.inputs {
			switch in.Datatype {
			case tensor.Bytes:
				parts = append(parts, fmt.Sprintf("%s%v=%q", in.Name, in.Shape, in.Elements()))
			case tensor.Int64:
				parts = append(parts, fmt.Sprintf("%s%v=%v", in.Name, in.Shape, tensor.Values[int64](in)))
			default:
				parts = append(parts, fmt.Sprintf("%s%v=%v", in.Name, in.Shape, in.Float64s()))
			}
		}
		return strings.Join(parts, " ") + "."
	}
	return "no rows"
}

func TestColumnsBecomeInputs(t *testing.T) {
	optional := input("w", tensor.FP32, -1)
	optional.Optional = true
	x := []tensor.Info{input("x", tensor.FP32, -1, 2), optional}
	id, text := []tensor.Info{input("id", tensor.Int64, -1)}, []tensor.Info{input("text", tensor.Bytes, -1)}
	keep := func(lists ...string) Config { return Config{Keep: lists} }
	inputs := func(flags ...string) Config { return Config{Inputs: flags} }
	const wide = "id,a,b-c,d\n7,1,2,3\n"
	for _, c := range []struct {
		infos   []tensor.Info
		content string
		config  Config
		want    string
	}{
		{x, "a,b\n1,2\n", Config{}, "x[1, 2]=[1 2]."},
		{x, "x,y\n1,2\n", Config{}, "x[1, 2]=[1 2]."},
		{x, "x,y,z\n1,2,3\n", Config{}, "which 3 columns do not fill (x, y, z)"},
		{x, "1,2\n", Config{}, "x[1, 2]=[1 2]."},
		{x, ",a,b\n0,1,2\n", Config{}, "x[1, 2]=[1 2]."},
		{x, "ID,a,W,b\n7,1,5,2\n", keep("id"), "x[1, 2]=[1 2] w[1]=[5]."},
		{x, "a,w,b\n1,,2\n", Config{}, "x[1, 2]=[1 2]."},
		{x, "x2,note,x1\n2,hi,1\n", Config{}, "x[1, 2]=[1 2]."},
		{x, "note, X \nhi,\"[1, 2]\"\n", Config{}, "x[1, 2]=[1 2]."},
		{x, `{"x": [1, 2], "w": null}`, Config{}, "x[1, 2]=[1 2]."},
		{x, `{"a": "1.5", "b": 2}`, Config{}, "x[1, 2]=[1.5 2]."},
		{x, "a,b\nNaN,-inf\n", Config{}, "x[1, 2]=[NaN -Inf]."},
		{x, wide, inputs("x=d,A"), "x[1, 2]=[3 1]."},
		{x, wide, inputs("X=b-c..d"), "x[1, 2]=[2 3]."},
		{x, wide, inputs("x=2-3", "w=id"), "x[1, 2]=[1 2] w[1]=[7]."},
		{x, wide, inputs("x=3.."), "x[1, 2]=[2 3]."},
		{x, wide, keep("id,b-c"), "x[1, 2]=[1 3]."},
		{x, wide, Config{}, "which 4 columns do not fill (id, a, b-c, d); leave some out with --keep"},
		{x, wide, inputs("x=d..a"), "runs backwards"},
		{x, wide, inputs("x=9"), "numbered from 1 to 4"},
		{x, wide, inputs("y=a"), `has no input "y"`},
		{x, wide, keep("idd"), `there is no column "idd"; did you mean "id"?`},
		{x, "x,x\n1,2\n", Config{}, "columns 1 and 2 are both named"},
		{x, "a,b\n1,\n", Config{}, `row: column "b": it is empty`},
		{x, "a,b\n1,5%\n", Config{}, `row: column "b": "5%" is not a number`},
		{x, "a,b\n\"1,5\",2.5\n", Config{}, `row: column "a": "1,5" is not a number with a decimal point`},
		{x, "a,b\n1,1e99\n", Config{}, "out of range for FP32"},
		{x, "x\n\"[1, 2, 3]\"\n", Config{}, `"x" has shape`},
		{x, "x\n\"[1, 2], \"\"w\"\": [3]\"\n", Config{}, "not valid JSON"},
		{[]tensor.Info{input("x", tensor.FP32, -1, 1, 2, 2)}, wide, Config{}, "x[1, 1, 2, 2]=[7 1 2 3]."},
		{[]tensor.Info{input("x", tensor.FP32, -1, -1)}, wide, Config{}, "x[1, 4]=[7 1 2 3]."},
		{[]tensor.Info{input("x", tensor.FP32, 4)}, wide, Config{}, "x[4]=[7 1 2 3]."},
		{[]tensor.Info{input("x", tensor.FP32, -1, 1)}, "x\n5\n", Config{}, "x[1, 1]=[5]."},
		{[]tensor.Info{input("on", tensor.Bool, -1), input("first_name", tensor.Bytes, -1, 1)}, "First Name,on\n007,TRUE\n", Config{}, `on[1]=[1] first_name[1, 1]=["007"].`},
		{id, "id\n9007199254740993\n", Config{}, "id[1]=[9007199254740993]."},
		{id, "id\n12.0\n", Config{}, "id[1]=[12]."},
		{id, "id\n1.5\n", Config{}, "expected a whole number"},
		{id, "id\n9.0072E+15\n", Config{}, "has lost its last digits"},
		{text, "text\n[1] a note\n", Config{}, `text[1]=["[1] a note"].`},
		{text, `{"text": {"b64": "AAE="}}`, Config{}, `text[1]=["\x00\x01"].`},
		{text, "text\na\xff\né\n", Config{}, "line 2 is not UTF-8 text; save the file as UTF-8, or name its encoding with --encoding"},
		{text, "text\r\n\"\"\r\nlast\r\n", Config{}, `text[1]=[""].`},
		{x, "a,b\n,\n1,2\n", Config{}, `row: column "a": it is empty`},
		{text, "good\nbad\n", Config{}, "or add --no-header if the first line is a row"},
		{text, "id,texts\n1,a\n", Config{}, `did you mean --input "text=texts"?`},
	} {
		require.Contains(t, firstRequest(t, c.infos, c.content, c.config), c.want, "%q with %+v", c.content, c.config)
	}
}

func TestRequestsGrowWhileTheyAreQuick(t *testing.T) {
	w := newWindow(0, spec.Queue{MaxRequests: 100, Timeout: time.Minute})
	for range 4 {
		w.timed(w.requestRows(), time.Millisecond)
	}
	require.Equal(t, 16, w.requestRows())
	w.timed(1, time.Millisecond)
	require.Equal(t, 16, w.requestRows())
	w.timed(16, time.Minute)
	require.Equal(t, 8, w.requestRows())
}

func TestTheWindowFollowsTheQueue(t *testing.T) {
	queued := &infer.Report{Timings: []infer.Timing{{QueueMS: 1, ComputeMS: 500}, {QueueMS: 400, ComputeMS: 100}}}
	after := func(w *window, report *infer.Report) float64 {
		for range 200 {
			w.open = int(w.size)
			w.learn(report)
		}
		return w.size
	}
	queue := spec.Queue{MaxRequests: 100}
	w := newWindow(0, queue)
	require.EqualValues(t, 25, after(w, nil), "it leaves most of the queue to others")
	require.EqualValues(t, 1, after(w, queued))
	require.EqualValues(t, 7, after(newWindow(7, queue), queued))
}
