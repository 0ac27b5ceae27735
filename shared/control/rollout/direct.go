package rollout

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// countDirect returns how many requests the replicas of a model hold beside its queues, which is those that came by
// the direct lane. It takes a roll call. Replicas count by model, so the requests may be for any version.
func countDirect(ctx context.Context, conn *broker.Conn, model *spec.Model) (int64, error) {
	observer, err := status.Observe(conn)
	if err != nil {
		return 0, err
	}
	defer observer.Close()
	if err := broker.Sleep(ctx, status.RollCallTime); err != nil {
		return 0, err
	}
	var count int64
	for _, report := range observer.Reports() {
		held := report.Models[model.Name]
		count += max(held.BatchWaiting+held.Running-held.UnackedLive-held.UnackedTasks, 0)
	}
	return count, nil
}
