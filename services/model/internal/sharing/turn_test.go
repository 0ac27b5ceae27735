package sharing

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

func TestATurnGrowsWithTheLoadTime(t *testing.T) {
	const s = time.Second
	for load, want := range map[time.Duration]struct{ length, patience time.Duration }{
		s / 10: {2 * s, s / 2}, 3 * s: {12 * s, 3 * s / 2}, 10 * s: {20 * s, 5 * s}, 45 * s: {45 * s, 5 * s},
	} {
		turn := beginTurn(&worker.Target{}, load)
		began := turn.lastUsed
		require.False(t, turn.over(began.Add(want.length)), load)
		require.True(t, turn.over(began.Add(want.length+1)), load)
		require.Equal(t, gpu.Busy, turn.phase(began.Add(want.patience-1)), load)
		require.Equal(t, gpu.Idle, turn.phase(began.Add(want.patience)), load)
		turn.count(1, nil)
		require.Equal(t, gpu.Busy, turn.phase(began.Add(time.Hour)), "a batch is running")
	}
}

// deferring puts off every job.
type deferring struct{ jobs []*infer.Job }

func (d *deferring) Room(infer.Lane) int        { return 1 }
func (d *deferring) Handle(jobs []*infer.Job)   { d.jobs = jobs }
func (d *deferring) TakeDeferred() []*infer.Job { return d.jobs }

func TestDeferredJobsReachTheWorkerDuringATurn(t *testing.T) {
	target, jobs := &worker.Target{Handlers: []infer.Handler{&deferring{}}}, []*infer.Job{{}}
	beginTurn(target, time.Second)
	target.Handlers[0].Handle(jobs)
	deferrer, ok := target.Handlers[0].(infer.Deferrer)
	require.True(t, ok)
	require.Equal(t, jobs, deferrer.TakeDeferred())
}

func TestADeviceIsBusyWhileARunIsOpen(t *testing.T) {
	target, job := &worker.Target{Handlers: []infer.Handler{&deferring{}}}, &infer.Job{Occupy: func() func() { return func() {} }}
	turn, later := beginTurn(target, time.Second), time.Now().Add(time.Hour)
	target.Handlers[0].Handle([]*infer.Job{job})
	vacate := job.Occupy()
	require.Equal(t, gpu.Busy, turn.phase(later))
	vacate()
	require.Equal(t, gpu.Idle, turn.phase(later))
}
