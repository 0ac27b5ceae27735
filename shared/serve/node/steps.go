package node

import (
	"context"
	"fmt"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// endSequence closes a sequence if it is open. An ensemble's is held by its steps, at any depth.
func (n *Node) endSequence(v *spec.Version, sequence infer.Sequence) {
	for _, model := range graph.StateHolders(v, n.Catalog.State().Model) {
		_ = n.Conn.NATS.Publish(wire.SequenceSubject(model, sequence.Key()), nil)
	}
}

// SequencePins asks the steps that hold an ensemble's sequence for the pins of its start. They are empty if none answers.
func (n *Node) SequencePins(ctx context.Context, v *spec.Version, sequence infer.Sequence) infer.Pins {
	ctx, cancel := context.WithTimeout(ctx, wire.KeepAlive)
	defer cancel()
	for _, model := range graph.StateHolders(v, n.Catalog.State().Model) {
		if answer, err := n.Conn.NATS.RequestWithContext(ctx, wire.SequenceSubject(model, sequence.Key()), nil); err == nil {
			return infer.Pins(answer.Data)
		}
	}
	return ""
}

// explainWait says what holds up a version or one of its steps, and is empty if the reports show nothing.
func explainWait(reports []status.Report, state *registry.State, v *spec.Version) string {
	if obstacle := status.FindObstacle(reports, v); obstacle != "" {
		return obstacle.Explain(v)
	}
	for _, step := range v.ModelSteps() {
		model, found := state.Model(step.Model)
		if !found {
			continue
		}
		callee, err := model.Pick(step.Version)
		if err != nil {
			continue
		}
		if why := explainWait(reports, state, callee); why != "" {
			return fmt.Sprintf("step %q of ensemble %q: %s", step.Name, v.Model, why)
		}
	}
	return ""
}
