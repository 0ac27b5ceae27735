package models

import (
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// pairedModels has two steps whose factors multiply to 36 only if both are from one push.
type pairedModels struct {
	fixture.FlowModels
	t *testing.T
}

func newPairedModels(t *testing.T) pairedModels {
	p := pairedModels{fixture.NewFlowModels(t), t}
	p.setFactor(2)
	p.AddEnsemble(t, "pair", "x", `a: {model: first, inputs: {x: x}}, b: {model: second, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	p.AddEnsemble(t, "inner", "x", `b: {model: second, inputs: {x: x}}`, `{name: n, from: b.n}`)
	p.AddEnsemble(t, "outer", "x", `a: {model: first, inputs: {x: x}}, b: {model: inner, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	return p
}

func (p pairedModels) setFactor(k int) {
	p.AddSum(p.t, "first", k, "")
	p.AddSum(p.t, "second", 36/k, "")
}

func (p pairedModels) submit(m *mesh.Mesh, model string, parameters ...any) string {
	answer := fixture.TaskPost(m, model+fixture.FlowQuery(parameters...), fixture.SumBody(1))
	require.Equal(p.t, http.StatusAccepted, answer.Status, answer.Body)
	return mesh.Decode[task.Status](p.t, answer).ID
}

func (p pairedModels) result(m *mesh.Mesh, id string) string {
	final := fixture.TaskFinal(p.t, m, id)
	require.Equal(p.t, task.Succeeded, final.State, "%+v", final)
	return fixture.FlowDecode(p.t, m.Get("/api/tasks/"+id+"/result").Body).String()
}

func TestAnEnsembleSeesOnePushUnderLoad(t *testing.T) {
	t.Parallel()
	p := newPairedModels(t)
	m := mesh.Up(t, p.Dir, "--sync=interval")
	fixture.FlowReplicas(m, 1, "first", "second")
	m.Replica("ensemble", "inner")

	right := func(answer mesh.Answer) mesh.Answer {
		if answer.Status == http.StatusOK && !strings.Contains(answer.Body, `"n":[36]`) {
			answer.Status = 0
		}
		return answer
	}
	var loads []*mesh.Traffic
	for _, model := range []string{"pair", "outer"} {
		loads = append(loads,
			mesh.StartTraffic(t, 4, func() mesh.Answer { return right(m.Predict(model, fixture.SumBody(1))) }),
			mesh.StartTraffic(t, 4, func() mesh.Answer {
				answer := fixture.TaskPost(m, model, fixture.SumBody(1))
				if answer.Status != http.StatusAccepted {
					return answer
				}
				id := strings.Split(answer.Body, `"`)[3]
				return right(m.Get("/api/tasks/" + id + "/result?wait=60s"))
			}))
	}
	for _, k := range []int{3, 4, 2} {
		p.setFactor(k)
		m.Push(p.Dir)
		for _, load := range loads {
			load.Await(8)
		}
	}
	for _, load := range loads {
		assert.Empty(t, load.Stop())
	}
}

func TestWorkInProgressKeepsItsRevisionsLoaded(t *testing.T) {
	t.Parallel()
	p := newPairedModels(t)
	p.AddSum(t, "total", 2, "sequence: true")
	p.AddSum(t, "witness", 1, "")
	p.AddStream(t, "count", "")
	p.AddEnsemble(t, "streamed", "count", `a: {model: count, inputs: {count: count}}, b: {model: inner, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	p.AddEnsemble(t, "summed", "x", `a: {model: total, inputs: {x: x}}, b: {model: second, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	m := mesh.Up(t, p.Dir, "--sync=interval")

	stream, _ := fixture.StreamByPredict(t, m, "streamed", 3, "name", "stream", "hold_at", 2)
	require.Equal(t, "0", stream().String())
	require.Equal(t, "18", stream().String())
	sequence := fixture.NewSequenceCaller(t, m, "summed", "old")
	require.Equal(t, "36", sequence.Add(1, "sequence_start", true))
	held := m.Send("outer"+fixture.FlowQuery("name", "held", "hold", true), fixture.SumBody(1))
	p.AwaitRecords(t, "held", 1)

	p.setFactor(3)
	p.AddSum(t, "total", 3, "sequence: true")
	p.AddSum(t, "witness", 2, "")
	m.Push(p.Dir)
	awaitRevisions(t, m, "witness", 1) // Nothing pins its old revision.

	p.Release(t, "held")
	require.Equal(t, "36", fixture.FlowDecode(t, (<-held).Body).String())
	require.Equal(t, []string{"1", "2"}, p.Records("held"), "each step ran once, on the old revision")
	p.Release(t, "stream")
	require.Equal(t, "36 end", stream.Rest())
	require.Equal(t, "72", sequence.Add(1, "sequence_end", true))

	fresh := fixture.NewSequenceCaller(t, m, "summed", "new")
	require.Equal(t, "36", fresh.Add(1, "sequence_start", true, "sequence_end", true, "name", "fresh"))
	require.Equal(t, []string{"1", "3"}, p.Records("fresh"))
	awaitRevisions(t, m, "second", 1)
}

// awaitRevisions waits until the model's one replica has that many revisions.
func awaitRevisions(t *testing.T, m *mesh.Mesh, model string, n int) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("%s has %d revisions", model, n), func() bool {
		count := 0
		for _, report := range mesh.Decode[struct{ Replicas []status.Report }](t, m.Get("/api/replicas")).Replicas {
			count += len(report.Models[model].Revisions)
		}
		return count == n
	})
}

func TestARequestStartsOverWhenItsRevisionsAreGone(t *testing.T) {
	t.Parallel()
	p := newPairedModels(t)
	// A quorum must not take the refused step for one that has failed.
	p.AddEnsemble(t, "either", "x", `a: {model: first, inputs: {x: x}}, b: {model: second, inputs: {x: a.n}}, `+
		`c: {combine: first, of: [b.n, a.n], quorum: 1, wait: 1m}`, `{name: n, from: c.output}`)
	p.AddSum(t, "first", 2, "instances: 3")
	m := mesh.New(t)
	m.Push(p.Dir)
	m.Gateway()
	m.Start("ensemble")
	m.Replica("model", "first")

	var held []<-chan mesh.Answer
	for i, model := range []string{"outer", "either"} {
		held = append(held, m.Send(model+fixture.FlowQuery("name", "held", "hold", true), fixture.SumBody(1)))
		p.AwaitRecords(t, "held", i+1)
	}
	id := p.submit(m, "outer", "name", "held", "hold", true)
	p.AwaitRecords(t, "held", 3)
	p.setFactor(3)
	m.Push(p.Dir)
	m.Replica("model", "second") // It has never had the old revision.
	p.Release(t, "held")

	for _, answer := range held {
		require.Equal(t, "36", fixture.FlowDecode(t, (<-answer).Body).String())
	}
	require.Equal(t, "36", p.result(m, id))
}

func TestARetryReusesOnlyTheStepsThatAreUnchanged(t *testing.T) {
	t.Parallel()
	p := newPairedModels(t)
	p.AddSum(t, "kept", 1, "")
	p.AddEnsemble(t, "chain", "x", `a: {model: kept, inputs: {x: x}}, b: {model: first, inputs: {x: a.n}}, c: {model: inner, inputs: {x: b.n}}`,
		`{name: n, from: c.n}`)
	p.AddSum(t, "second", 18, "tasks: {attempts: 1}")
	mesh.Write(t, filepath.Join(p.Dir, "second"), map[string]string{"model.py": "class Model:\n    def predict(self, inputs):\n        raise RuntimeError('a bug')\n"})
	m := mesh.Up(t, p.Dir, "--sync=interval")
	id := p.submit(m, "chain", "name", "task")
	require.Equal(t, task.Failed, fixture.TaskFinal(t, m, id).State)
	require.Equal(t, []string{"1", "1"}, p.Records("task"))

	p.setFactor(3)
	m.Push(p.Dir)
	fixture.TaskAct(t, m, id, "retry")
	require.Equal(t, "36", p.result(m, id))
	require.Equal(t, []string{"1", "1", "1", "3"}, p.Records("task"), "only the steps that the push changed ran again")
}

func TestARequestDrawsEachModelsVersionOnce(t *testing.T) {
	t.Parallel()
	f := fixture.NewFlowModels(t)
	f.AddSum(t, "split/1", 2, "")
	f.AddSum(t, "split/2", 3, "")
	mesh.Write(t, filepath.Join(f.Dir, "split"), map[string]string{"model.yaml": "traffic: {1: 1, 2: 1}\n"})
	f.AddEnsemble(t, "inner", "x", `a: {model: split, version: 1, inputs: {x: x}}, b: {model: split, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	f.AddEnsemble(t, "outer", "x", `a: {model: split, inputs: {x: x}}, b: {model: inner, inputs: {x: a.n}}`, `{name: n, from: b.n}`)
	m := mesh.Up(t, f.Dir)
	seen := map[string]bool{}
	for range 60 {
		seen[fixture.FlowDecode(t, m.Predict("outer", fixture.SumBody(1)).Body).String()] = true
	}
	require.Equal(t, map[string]bool{"8": true, "18": true}, seen)
}
