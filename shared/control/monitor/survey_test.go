package monitor

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// world is what a monitor has read. Each of its models has one replica that serves all versions, until a test changes that.
type world struct {
	scene
	depths map[string]queue.Depth
	recent map[string]recent
}

// add gives a model a version for each of steps, which is an ensemble of one step unless that is empty.
func (w *world) add(name string, steps ...string) *spec.Model {
	model, held := &spec.Model{Name: name}, status.ModelReport{Places: 1}
	for i, step := range steps {
		v := &spec.Version{Model: name, Number: i + 1, Service: spec.ServiceModel}
		if step != "" {
			v.Service, v.Ensemble = spec.ServiceEnsemble, &spec.Ensemble{Steps: []spec.Step{{Name: "look", Model: step}}}
		}
		model.Versions = append(model.Versions, v)
		held.Revisions = append(held.Revisions, status.Revision{Version: v.Number, State: status.Serving})
	}
	w.models = append(w.models, model)
	w.reports = append(w.reports, status.Report{Host: "box", Service: model.Service(), Names: []string{name}, Models: map[string]status.ModelReport{name: held}})
	return model
}

// set gives version 2 of the model m a state.
func (w *world) set(state status.State) {
	for _, report := range w.reports {
		if held, ok := report.Models["m"]; ok {
			held.Revisions[1].State, held.Revisions[1].Error = state, "KeyError"
		}
	}
}

// fail makes the runs of a version of m fail.
func (w *world) fail(version, runs int) {
	for i, v := range w.models[0].Versions {
		v.Revision = strconv.Itoa(v.Number)
		w.reports[0].Models["m"].Revisions[i].Revision = v.Revision
	}
	w.reports[0].Models["m"].Revisions[version-1].Failing = status.Streak{Runs: runs, Code: infer.ModelFailed}
}

func (w *world) work(name string, s stage) {
	r := s.demand(name).recent
	r.Live = map[infer.Code]int64{status.OK: r.Handled}
	w.recent[name], w.depths[wire.StreamName(infer.Live, name)] = r, queue.Depth{Undelivered: s.backlog}
}

func (w *world) answer(outcomes map[infer.Code]int64) {
	w.recent["m"] = recent{seconds: 10, Tally: status.Tally{Live: outcomes}}
}

func (w *world) scaleToZero() {
	w.models[0].Scale.Max = 2
	w.reports[0] = status.Report{Service: status.Agent, Scaling: status.Scaling{Offers: map[string]status.Offer{"m": {Capable: true}}}}
}

// surveyOf starts from one idle model m with the versions 1 and 2.
func surveyOf(change func(*world)) Survey {
	w := &world{scene: scene{current: true, demands: map[string]*demand{}}, depths: map[string]queue.Depth{}, recent: map[string]recent{}}
	w.add("m", "", "")
	change(w)
	for _, model := range w.models {
		w.demands[model.Name] = newDemand(model, w.reports, w.depths, w.recent[model.Name])
	}
	w.weigh()
	return w.survey()
}

var (
	overload = stage{replicas: 1, arrivals: 100, run: 20 * time.Millisecond, wait: time.Second, backlog: 200}
	light    = stage{replicas: 1, arrivals: 5, run: time.Millisecond}
)

func TestVerdicts(t *testing.T) {
	tasks := wire.StreamName(infer.Tasks, "m")
	for name, c := range map[string]struct {
		change func(*world)
		// state is that of the last model, and findings are patterns.
		state    status.Condition
		findings []string
	}{
		"idle":    {func(*world) {}, "idle", nil},
		"serving": {func(w *world) { w.work("m", light) }, "serving", nil},
		"overloaded": {func(w *world) { w.work("m", overload) }, "saturated", []string{
			`^warning: m cannot keep up: 100% busy on 1 replica, with 200 waiting. A request waits 1.0 s for 20 ms of compute. This load needs 3 replicas. jetinfer model m$`}},
		"overloaded at the top of its scale": {func(w *world) { w.work("m", overload); w.models[0].Scale = spec.Scale{Min: 1, Max: 1} }, "saturated", []string{"allows 1. $"}},
		"always busy, with batches far from full": {func(w *world) {
			w.models[0].Latest().Batch = &spec.Batch{MaxRows: 64}
			w.work("m", stage{replicas: 1, arrivals: 30, rows: 4.5, run: 150 * time.Millisecond, wait: 75 * time.Millisecond, backlog: 3})
		}, "serving", nil},
		"the same, in the one second that status watches": {func(w *world) {
			w.models[0].Latest().Batch = &spec.Batch{MaxRows: 64}
			w.work("m", stage{replicas: 1, arrivals: 3, rows: 4.5, run: 150 * time.Millisecond, wait: 75 * time.Millisecond, backlog: 4})
			second := w.recent["m"]
			second.seconds, second.OpenTime = 1, 1
			w.recent["m"] = second
		}, "serving", nil},
		"requests wait, but one replica is enough": {func(w *world) {
			w.work("m", stage{replicas: 1, arrivals: 37, run: 20 * time.Millisecond, wait: 30 * time.Millisecond})
		}, "saturated", []string{`^note: m is nearly full: .* compute. $`}},
		"only low priority waits": {func(w *world) {
			w.work("m", overload)
			w.depths[wire.StreamName(infer.Live, "m")] = queue.Depth{Undelivered: 200, Low: 200}
		}, "saturated", []string{"^note: m is working through a backlog of low priority"}},
		"only cache hits, with no replica needed": {func(w *world) {
			w.scaleToZero()
			w.recent["m"] = recent{seconds: 10, Tally: status.Tally{Arrived: 900, CacheHits: 900, Live: map[infer.Code]int64{status.OK: 900}}}
		}, "scaled_to_zero", nil},
		"loading": {func(w *world) { w.set(status.Loading) }, "loading", []string{"^note: m is still loading"}},
		"loading with a backlog": {func(w *world) { w.set(status.Loading); w.depths[tasks] = queue.Depth{Undelivered: 59} },
			"loading", []string{"^warning: m is still loading: 59 waiting"}},
		"the default version failed": {func(w *world) { w.set(status.Failed) }, "load_failed", []string{"^error: m version 2 failed to load on box: KeyError"}},
		"the shadow failed": {func(w *world) {
			w.models[0].Traffic, w.models[0].Shadow = map[int]int{1: 1}, spec.Shadow{Version: 2, Share: 1}
			w.set(status.Failed)
		}, "idle", []string{"^warning: m version 2 failed to load"}},
		"no replica":             {func(w *world) { w.reports = nil }, "no_replica", []string{"^error: m has no replica: .* jetinfer model m$"}},
		"a task that is not due": {func(w *world) { w.scaleToZero(); w.depths[tasks] = queue.Depth{Unsettled: 1} }, "scaled_to_zero", nil},
		"a task that is due":     {func(w *world) { w.scaleToZero(); w.depths[tasks] = queue.Depth{Undelivered: 1} }, "loading", []string{"1 waiting"}},
		"scale without an agent": {func(w *world) { w.scaleToZero(); w.reports = nil }, "no_replica", []string{"no agent can start one. $"}},
		"unloaded":               {func(w *world) { w.reports, w.unloaded = nil, map[string]bool{"m": true} }, "unloaded", nil},
		"unloaded with tasks": {func(w *world) {
			w.reports, w.unloaded, w.depths[tasks] = nil, map[string]bool{"m": true}, queue.Depth{Undelivered: 3}
		}, "unloaded", []string{"^warning: m is unloaded: 3 waiting"}},
		"unloaded and called": {func(w *world) {
			w.reports, w.unloaded = nil, map[string]bool{"m": true}
			w.answer(map[infer.Code]int64{infer.NotFound: 3})
		}, "unloaded", []string{"^warning: m is unloaded: .* calls are refused"}},
		"bad input": {func(w *world) {
			w.answer(map[infer.Code]int64{status.OK: 5, infer.InvalidInput: 4, infer.Cancelled: 1})
		},
			"serving", []string{"^note: m is refusing bad requests: Of 10 answers in the last 10 s: 4 invalid_input. $"}},
		"faults": {func(w *world) {
			w.answer(map[infer.Code]int64{infer.InvalidInput: 1, infer.ModelFailed: 2, infer.QueueFull: 0})
		},
			"failing", []string{"^error: m is answering with errors: .*: 2 model_failed, 1 invalid_input. $"}},
		"its runs failed long ago": {func(w *world) { w.fail(2, 7) }, "failing", []string{
			"^error: m version 2 fails every run on box: Its last 7 runs failed, the latest with model_failed"}},
		"its runs fail now": {func(w *world) { w.fail(2, 1); w.answer(map[infer.Code]int64{infer.ModelFailed: 1}) }, "failing", []string{
			"^error: .* Its only run failed, with model_failed.* in the last 10 s: 1 model_failed"}},
		"an old version's runs failed": {func(w *world) { w.fail(1, 7) }, "idle", []string{"^warning: m version 1 fails every run"}},
		"a name like a flag": {func(w *world) {
			w.add("-x", "")
			w.reports, w.failedPushes = w.reports[:1], []registry.FailedPush{{Model: "-y"}}
		}, "no_replica", []string{"`jetinfer remove -- -y`", " jetinfer model -- -x$"}},
		"a folder has no model": {func(w *world) { w.failedPushes = []registry.FailedPush{{Error: "holds no model"}} }, "idle", []string{
			"(?s)^error: The last push failed: .*holds no model"}},
		"the disk is full": {func(w *world) { w.diskFull = true }, "idle", []string{"^error: The broker's disk is full"}},
		"a step failed": {func(w *world) { w.add("inner", "m"); w.add("outer", "inner"); w.set(status.Failed) }, "cannot_run", []string{
			"m version 2 failed", "^error: inner cannot run its step look: It calls m version 2, which failed to load", "outer cannot run"}},
		"a step names a version that works": {func(w *world) { w.add("e", "m").Latest().Ensemble.Steps[0].Version = 1; w.set(status.Failed) },
			"idle", []string{"m version 2 failed"}},
		"a step is unloaded":       {func(w *world) { w.add("e", "m"); w.unloaded = map[string]bool{"m": true} }, "cannot_run", []string{"which is unloaded"}},
		"a step is scaled to zero": {func(w *world) { w.add("e", "m"); w.scaleToZero() }, "idle", nil},
		"a step is slow":           {func(w *world) { w.add("e", "m"); w.work("e", light); w.work("m", overload) }, "held_up", []string{"^warning: m is holding up e:"}},
		"ensembles in a circle":    {func(w *world) { w.add("a", "b"); w.add("b", "a") }, "idle", nil},
		"a push failed": {func(w *world) {
			w.failedPushes = []registry.FailedPush{{Model: "m", Error: "KeyError"}, {Model: "new"}}
		},
			"idle", []string{"jetinfer remove new", "(?s)^error: The last push of m failed: .*still serves.\nKeyError"}},
		"a folder's name is no model's": {func(w *world) {
			w.failedPushes = []registry.FailedPush{{Model: "a; b"}}
		}, "idle", []string{"`jetinfer remove` with that name"}},
		"the queues cannot be read": {func(w *world) { w.current, w.depths = false, nil }, "idle", []string{"^warning: The queues cannot be read"}},
		"the broker is frozen":      {func(w *world) { w.reports, w.reception = nil, status.Silent }, "unknown", []string{"^error: The broker does not answer"}},
		"its replica is not back":   {func(w *world) { w.reports, w.reception = nil, status.Resuming }, "unknown", []string{"The broker does not answer"}},
		"its replica is back":       {func(w *world) { w.reception = status.Resuming }, "idle", nil},
	} {
		survey := surveyOf(c.change)
		assert.Equal(t, c.state, survey.Queues[len(survey.Queues)-1].State, name)
		assert.Equal(t, len(c.findings) == 0, survey.AllClear != nil, name)
		if assert.Len(t, survey.Findings, len(c.findings), name) {
			for i, f := range survey.Findings {
				assert.Regexp(t, c.findings[i], fmt.Sprintf("%s: %s: %s %s", f.Severity, f.Title, f.Detail, f.Command), name)
			}
		}
	}
}

func TestAllClear(t *testing.T) {
	unload := func(w *world) { w.unloaded = map[string]bool{"m": true} }
	require.Equal(t, "idle", surveyOf(func(*world) {}).AllClear.Kind)
	require.Equal(t, "keeping_up", surveyOf(func(w *world) { w.work("m", light) }).AllClear.Kind)
	require.Equal(t, "unloaded", surveyOf(unload).AllClear.Kind)
	require.Contains(t, surveyOf(func(w *world) { unload(w); w.add("other", "") }).AllClear.Detail, "Unloaded: 1 of 2 models")
	require.Nil(t, surveyOf(func(w *world) { w.models = nil }).AllClear)

	justCalled := scene{demands: map[string]*demand{"m": {lastEnded: time.Now()}}}
	require.Equal(t, "keeping_up", justCalled.allClear().Kind, "the call came before the watch began")
}

func TestEachVersionHasItsOwnBottleneck(t *testing.T) {
	for name, traffic := range map[string]map[int]int{"by its traffic": {1: 90, 2: 10}, "by callers who name it": nil} {
		ensemble := surveyOf(func(w *world) {
			w.add("quick", "")
			w.add("e", "m", "quick").Traffic = traffic
			w.work("m", overload)
			w.recent["e"] = recent{seconds: 10, Tally: status.Tally{Arrived: 9}, versions: map[int]status.Tally{1: {Arrived: 9}}}
		}).Queues[2]
		slow := &status.Bottleneck{Version: 1, Step: "look", Model: "m", Saturated: true}
		require.Equal(t, slow, ensemble.Bottleneck, name)
		require.Equal(t, slow, ensemble.Versions[0].Bottleneck, name)
		require.Equal(t, &status.Bottleneck{Version: 2, Step: "look", Model: "quick"}, ensemble.Versions[1].Bottleneck, name)
	}
}

func TestLatencyLeavesOutRefusals(t *testing.T) {
	refusals := status.Histogram{Buckets: map[int]int64{10: 90}, Count: 90}
	all := status.Histogram{Buckets: map[int]int64{10: 90, 50: 10}, Count: 100}
	require.InDelta(t, 900, recent{Tally: status.Tally{Request: all, Failed: refusals}}.load().LatencyP50MS, 1)
}

func TestHistoryHasAllThatWaits(t *testing.T) {
	queues := surveyOf(func(w *world) {
		w.reports[0].Models["m"] = status.ModelReport{Counts: status.Counts{Pending: 20, BatchWaiting: 40}}
		w.depths[wire.StreamName(infer.Live, "m")] = queue.Depth{Undelivered: 9}
	}).Queues
	m := &Monitor{}
	m.remember(time.Now(), queues)
	require.EqualValues(t, 69, queues[0].Waiting)
	require.Equal(t, []float64{69}, m.History("m", 0)["m"].Waiting)
}
