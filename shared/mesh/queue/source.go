package queue

import (
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// Source is a durable consumer.
type Source struct {
	Stream, Consumer string
}

// LaneSource is a version's work in a lane.
func LaneSource(lane infer.Lane, v *spec.Version) Source {
	return Source{Stream: wire.StreamName(lane, v.Model), Consumer: wire.ConsumerName(v.Number)}
}

// IntakeSource is what was published on a model's enqueue subject.
func IntakeSource(model string) Source {
	return Source{Stream: wire.IntakeName(model), Consumer: wire.IntakeConsumer().Durable}
}

// FollowUpSource is the follow-ups of one kind.
func FollowUpSource(kind wire.FollowUp) Source {
	return Source{Stream: wire.FollowUpsStream, Consumer: kind.Consumer().Durable}
}
