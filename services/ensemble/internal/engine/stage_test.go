package engine_test

import (
	"slices"
	"sync"
	"sync/atomic"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/ensemble/internal/engine"
	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/graph/graphtest"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

type row = graphtest.Row

// model is a function with a signature. Without maxRows it does not batch.
type model struct {
	graphtest.Model
	maxRows int
	// width is dimension 1 of y as the signature states it.
	width int
}

func eachRow(name string, maxRows, width int, each func(row) ([]row, bool)) model {
	return model{maxRows: maxRows, width: width, Model: graphtest.Model{Name: name, Run: func(x, _ []row) ([]row, bool) {
		y := []row{}
		for _, r := range x {
			rows, ok := each(r)
			if y = append(y, rows...); !ok {
				return nil, false
			}
		}
		return y, true
	}}}
}

func models() []model {
	blend := func(x, extra []row) ([]row, bool) {
		y := slices.Clone(x)
		for i := range min(len(x), len(extra)) {
			y[i][1] += extra[i][0] + 1
		}
		return y, true
	}
	return []model{
		eachRow("turn", 2, 4, func(r row) ([]row, bool) { return []row{{r[1], r[2], r[3], r[0]}}, true }),
		eachRow("fussy", 3, 4, func(r row) ([]row, bool) { return []row{{r[0] - 1, r[3], r[2], r[1]}}, r[0] != 2 }),
		{Model: graphtest.Model{Name: "blend", TakesExtra: true, Run: blend}, maxRows: 2, width: 4},
		eachRow("broken", 0, 4, func(row) ([]row, bool) { return nil, false }),
		eachRow("loose", 1, -1, func(r row) ([]row, bool) { return []row{{r[2], r[0], r[0], 1}}, true }),
		eachRow("whole", 0, 4, func(r row) ([]row, bool) { return []row{{r[3], r[0], r[1], r[2] + 1}}, true }),
		eachRow("detect", 0, 4, func(r row) ([]row, bool) { return slices.Repeat([]row{r}, min(max(int(r[0]), 0), 3)), true }),
	}
}

func modelNamed(name string) model {
	all := models()
	return all[slices.IndexFunc(all, func(m model) bool { return m.Name == name })]
}

func (m model) version() *spec.Version {
	v := &spec.Version{
		Model: m.Name, Number: 1, Inputs: []tensor.Info{{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 4}}},
		Outputs: []tensor.Info{{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{-1, m.width}}},
	}
	if m.TakesExtra {
		v.Inputs = append(v.Inputs, tensor.Info{Name: "extra", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 4}, Optional: true})
	}
	if m.maxRows > 0 {
		v.Batch = &spec.Batch{MaxRows: m.maxRows}
	}
	return v
}

func tensorOf(name string, rows []row) tensor.Tensor {
	var values []float32
	for _, r := range rows {
		values = append(values, r[:]...)
	}
	return tensor.New(name, tensor.Shape{len(rows), 4}, values)
}

func rowsOf(t tensor.Tensor) []row {
	rows := []row{}
	for values := range slices.Chunk(tensor.Values[float32](t), 4) {
		rows = append(rows, row(values))
	}
	return rows
}

// stage is the engine.Models of one request, and notes what the engine does. It runs in a synctest bubble.
type stage struct {
	graph *graph.Graph
	// delay is how long the nth call of the request takes.
	delay func(step string, n int) time.Duration
	// leave is when the caller leaves, if ever.
	leave time.Duration

	held atomic.Int64

	mu                sync.Mutex // guards the rest
	called, withdrawn []string
	misfits           []error
	out, mostOut      int
}

func newStage(t require.TestingT, from map[string]string, steps ...spec.Step) *stage {
	v := &spec.Version{Model: "e", Number: 1, Inputs: models()[0].version().Inputs, Ensemble: &spec.Ensemble{Steps: steps, From: from}}
	for _, name := range []string{"last", "other"} {
		if from[name] != "" {
			v.Outputs = append(v.Outputs, tensor.Info{Name: name})
		}
	}
	g, err := graph.Compile(v, func(name string) (*spec.Model, bool) {
		return &spec.Model{Name: name, Versions: []*spec.Version{modelNamed(name).version()}, Traffic: map[int]int{1: 1}}, true
	})
	require.NoError(t, err)
	return &stage{graph: g, delay: func(string, int) time.Duration { return time.Millisecond }}
}

func (s *stage) Version(step int) *spec.Version {
	return modelNamed(s.graph.Nodes[step].Model).version()
}

func (s *stage) Batches(int) bool { return true }

func (s *stage) Call(step int, inputs []tensor.Tensor, done func([]tensor.Tensor, error)) (func(error), error) {
	name, m := s.graph.Nodes[step].Name, modelNamed(s.graph.Nodes[step].Model)
	x, _ := tensor.Find(inputs, "x")
	extra, _ := tensor.Find(inputs, "extra")
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := m.version().CheckRequest(&infer.Request{Inputs: inputs}); err != nil {
		if !m.TakesExtra { // Its two inputs may differ in their rows.
			s.misfits = append(s.misfits, err)
		}
		return nil, err
	}
	if m.maxRows > 0 && (x.Rows() == 0 || x.Rows() > m.maxRows) {
		s.misfits = append(s.misfits, infer.Errorf(infer.Internal, "step %s got %d rows", name, x.Rows()))
	}
	s.called, s.out, s.mostOut = append(s.called, name), s.out+1, max(s.mostOut, s.out+1)
	end := func(outputs []tensor.Tensor, err error) {
		s.mu.Lock()
		if s.out--; infer.HasCode(err, infer.Cancelled) {
			s.withdrawn = append(s.withdrawn, name)
		}
		s.mu.Unlock()
		done(outputs, err)
	}
	timer := time.AfterFunc(s.delay(name, len(s.called)), func() {
		var extras []row
		if extra.Name != "" {
			extras = rowsOf(extra)
		}
		if y, ok := m.Run(rowsOf(x), extras); ok {
			end([]tensor.Tensor{tensorOf("y", y)}, nil)
		} else {
			end(nil, infer.Errorf(infer.ModelFailed, "%s broke", m.Name))
		}
	})
	return func(cause error) {
		if timer.Stop() {
			end(nil, cause)
		}
	}, nil
}

// run evaluates a request, and requires one answer and that nothing is left by then.
func (s *stage) run(t require.TestingT, request graphtest.Request) (result engine.Result, took time.Duration) {
	parameters := infer.Parameters(`{"on":false}`)
	if request.On {
		parameters = `{"on":true}`
	}
	results, began := make(chan engine.Result, 2), time.Now()
	evaluation := engine.New(engine.Request{
		Name: "e", Graph: s.graph, Inputs: []tensor.Tensor{tensorOf("x", request.X)}, Parameters: parameters, Outputs: request.Outputs,
		Models: s, Charge: func(bytes int) { s.held.Add(int64(bytes)) }, Settled: func(float64) {},
	}, func(result engine.Result) { results <- result })
	if s.leave > 0 {
		time.AfterFunc(s.leave, func() { evaluation.Abort(infer.Errorf(infer.Cancelled, "the caller left")) })
	}
	evaluation.Start()
	result, took = <-results, time.Since(began)
	synctest.Wait()
	require.Zero(t, s.out, "calls neither answered nor withdrawn")
	calls := len(s.called)
	time.Sleep(48 * time.Hour) // The bubble's clock passes every timer.
	synctest.Wait()
	require.Len(t, s.called, calls, "calls after the answer")
	require.Empty(t, results, "a second answer")
	require.Zero(t, s.held.Load(), "bytes still held")
	require.Empty(t, s.misfits)
	return result, took
}
