package status_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func TestSummarizeAddsUpTheMesh(t *testing.T) {
	model := &spec.Model{Name: "m", Versions: []*spec.Version{{Model: "m", Number: 1, Service: spec.ServiceEnsemble}}}
	models := map[string]status.ModelReport{"m": {
		Revisions: []status.Revision{{Version: 1, State: status.Serving}},
		Counts:    status.Counts{Pending: 1, BatchWaiting: 2, Running: 3, CallbacksWaiting: 4, InFlight: 5, UnackedLive: 3},
	}}
	reports := []status.Report{{Models: models}, {Models: models, Draining: true}, {}}
	require.Equal(t, status.Queues{
		Model: "m", Service: spec.ServiceEnsemble, Replicas: 1, Lanes: map[infer.Lane]status.Lane{},
		Waiting: 6, Pending: 2, BatchWaiting: 4, Running: 6, CallbacksWaiting: 8, InFlight: 10,
	}, status.Summarize(model, reports, nil))

	// Unsettled messages beyond the six that are held were handed back, and so wait too.
	for unsettled, waiting := range map[int64]int64{4: 10, 6: 10, 8: 12} {
		lane := status.Summarize(model, reports, map[string]queue.Depth{
			wire.StreamName(infer.Live, "m"): {Undelivered: 10, Unsettled: unsettled, Bytes: 99, Oldest: time.Now().Add(-time.Hour)},
		}).Lanes[infer.Live]
		require.Equal(t, []int64{waiting, 99}, []int64{lane.Waiting, lane.Bytes})
		require.GreaterOrEqual(t, lane.OldestAgeSeconds, 3600.0)
	}
}
