package monitor

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// stage is a model's last ten seconds, with one instance in each replica.
type stage struct {
	replicas        int
	arrivals        float64 // a second
	run, wait       time.Duration
	rows            float64 // in a run; 1 if unset
	backlog         int64
	running, places int
}

func (s stage) demand(name string, steps ...string) *demand {
	v := &spec.Version{Model: name, Service: spec.ServiceModel}
	if s.rows > 0 {
		v.Batch = &spec.Batch{MaxRows: 32}
	}
	if len(steps) > 0 {
		v.Service, v.Ensemble = spec.ServiceEnsemble, &spec.Ensemble{}
		for _, step := range steps {
			v.Ensemble.Steps = append(v.Ensemble.Steps, spec.Step{Name: "to-" + step, Model: step})
		}
	}
	places, rows := s.replicas*max(s.places, 1), max(s.rows, 1)
	open := 10 * float64(places)
	busy := min(10*s.arrivals/rows*s.run.Seconds()+10*float64(s.running), open)
	runs := int64(busy / s.run.Seconds())
	handled := runs * int64(rows)
	return &demand{
		Queues: status.Queues{Model: name, Service: v.Service, Replicas: s.replicas, Running: int64(s.running), Lanes: map[infer.Lane]status.Lane{}},
		model:  &spec.Model{Name: name, Versions: []*spec.Version{v}}, backlog: s.backlog, places: places,
		recent: recent{seconds: 10, Tally: status.Tally{
			Arrived: int64(10 * s.arrivals), Handled: handled, BusyTime: busy, OpenTime: open,
			Compute:   status.Histogram{Count: runs, Sum: float64(runs) * s.run.Seconds()},
			QueueWait: status.Histogram{Count: handled, Sum: float64(handled) * s.wait.Seconds()},
		}},
	}
}

func TestDesiredReplicas(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct {
		stage
		want int
	}{
		"idle":                          {stage{replicas: 2, run: ms}, 0},
		"work and no replica":           {stage{backlog: 500, arrivals: 50, run: ms}, 1},
		"light load":                    {stage{replicas: 3, arrivals: 5, run: 20 * ms}, 1},
		"one caller keeps it busy":      {stage{replicas: 1, arrivals: 49, run: 20 * ms, wait: ms}, 1},
		"busy with batches not full":    {stage{replicas: 1, arrivals: 400, rows: 4, run: 10 * ms, wait: 5 * ms, backlog: 2}, 1},
		"one caller more than replicas": {stage{replicas: 3, arrivals: 7.5, run: 400 * ms, wait: 130 * ms, backlog: 1}, 4},
		"twice its capacity":            {stage{replicas: 1, arrivals: 100, run: 20 * ms, wait: time.Second, backlog: 200}, 3},
		"a hundred times, in steps":     {stage{replicas: 1, arrivals: 5000, run: 20 * ms, wait: time.Second, backlog: 9000}, 4},
		"between the two shares":        {stage{replicas: 2, arrivals: 37, run: 20 * ms}, 2},
		"and one would not grow either": {stage{replicas: 1, arrivals: 37, run: 20 * ms, wait: 30 * ms}, 1},
		"instances count":               {stage{replicas: 1, places: 4, arrivals: 300, run: 20 * ms, wait: time.Second, backlog: 100}, 2},
		"one long task":                 {stage{replicas: 3, running: 1, run: time.Hour}, 2},
		"long tasks that wait":          {stage{replicas: 1, running: 1, run: time.Hour, backlog: 1}, 3},
	} {
		require.Equal(t, c.want, c.demand("m").desiredReplicas(nil), name)
	}

	lone := stage{replicas: 1, running: 1, run: time.Hour}.demand("m")
	lone.recent.QueueWait = status.Histogram{Count: 1, Sum: 3}
	require.Equal(t, 1, lone.desiredReplicas(nil), "a long task that waited for its replica to start")
	lone.Obstacle = status.HeldByTasks
	require.Equal(t, 1, lone.desiredReplicas(nil), "a long task that is in nobody's way")
	lone.recent.Live = map[infer.Code]int64{infer.DeadlineExceeded: 1}
	require.Equal(t, 2, lone.desiredReplicas(nil), "a live caller has given up behind it")
}

func TestBottleneck(t *testing.T) {
	const ms = time.Millisecond
	full := stage{replicas: 1, places: 256, arrivals: 100, run: 5 * time.Second, wait: time.Second, backlog: 300}
	fast := stage{replicas: 1, arrivals: 50, run: ms}
	mesh := func(outer, slow stage) map[string]*demand {
		return map[string]*demand{
			"outer": outer.demand("outer", "fast", "inner"), "inner": fast.demand("inner", "slow"),
			"fast": fast.demand("fast"), "slow": slow.demand("slow"),
		}
	}

	all := mesh(full, stage{replicas: 1, arrivals: 50, run: 20 * ms, wait: 5 * time.Second, backlog: 250})
	require.Equal(t, &status.Bottleneck{Step: "to-inner/to-slow", Model: "slow", Saturated: true}, all["outer"].bottleneck(all))
	require.Equal(t, 1, all["outer"].desiredReplicas(all), "a full ensemble does not grow for a slow step")
	require.Equal(t, 1, all["fast"].desiredReplicas(all))
	require.Equal(t, 2, all["slow"].desiredReplicas(all))

	all = mesh(fast, stage{replicas: 1, arrivals: 10, run: 20 * ms})
	require.Equal(t, &status.Bottleneck{Step: "to-inner/to-slow", Model: "slow"}, all["outer"].bottleneck(all))

	all = mesh(fast, stage{backlog: 1, run: ms})
	require.Equal(t, &status.Bottleneck{Step: "to-inner/to-slow", Model: "slow", Saturated: true}, all["outer"].bottleneck(all))

	all = mesh(full, fast)
	require.Equal(t, &status.Bottleneck{Model: "outer", Saturated: true}, all["outer"].bottleneck(all))
	require.Greater(t, all["outer"].desiredReplicas(all), 1)

	all = mesh(stage{replicas: 1, run: ms}, fast)
	require.Nil(t, all["outer"].bottleneck(all))
}
