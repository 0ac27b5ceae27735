package natsapi

import (
	"context"
	"fmt"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
)

const (
	intakeParallel = 16
	// intakeMemory bounds the enqueued messages that a server holds, of all models.
	intakeMemory = 256 << 20
	// intakePause is the time between tries while there is no room, and intakeBackOff after any other failure.
	intakePause   = 250 * time.Millisecond
	intakeBackOff = time.Second
)

// runIntake turns a model's enqueued messages into tasks, until ctx ends.
func (s *Server) runIntake(ctx context.Context, model string) error {
	consumer := queue.Consumer{
		Source: queue.IntakeSource(model), Parallel: intakeParallel,
		Repair: func() { _ = s.node.Catalog.RestoreQueues(model) }, // The next pull asks again.
		Handle: func(ctx context.Context, message *queue.Delivery) time.Duration {
			reservation := s.enqueued.Reserve(model, "")
			defer reservation.Release()
			// Headers are at most 64 KiB in a stream, so any one message fits an empty budget.
			if err := reservation.Take(cost(message.Msg)); err != nil {
				message.Data, message.Header = nil, nil // The stream keeps them.
				_ = broker.Sleep(ctx, intakePause)
				return intakePause
			}
			err := s.takeIn(model, message)
			// Those behind it would be refused too. Passing on to them would spin through the whole backlog.
			for infer.HasCode(err, infer.QueueFull) && broker.Sleep(ctx, intakePause) == nil {
				err = s.takeIn(model, message)
			}
			if err != nil {
				s.node.Log.Debug("an enqueued message has to wait", "model", model, "error", err)
				return intakeBackOff
			}
			return 0
		},
	}
	return consumer.Run(ctx, s.node.Conn)
}

// takeIn makes a task of a message: a failed one if the message is at fault. It may be repeated.
func (s *Server) takeIn(model string, message *queue.Delivery) error {
	metadata, err := message.Metadata()
	if err != nil {
		return err
	}
	origin := fmt.Sprintf("enqueued %d %d", metadata.Sequence.Stream, metadata.Timestamp.UnixNano())
	x := s.newExchange(message.Msg, model)
	defer x.reservation.Release()
	submission, err := x.submission(model)
	if err == nil {
		submission.Origin = origin
		submission.Delay -= time.Since(metadata.Timestamp)
		_, err = s.node.Tasks.Submit(s.ctx, submission)
	}
	if err == nil {
		return nil
	}
	switch infer.AsError(err).Code {
	case infer.InvalidInput, infer.TooLarge, infer.Unsupported, infer.NotFound, infer.Conflict, infer.Forbidden:
		v, unknown := s.node.Catalog.Resolve(s.ctx, model, 0)
		if unknown != nil {
			return unknown
		}
		return s.node.Tasks.Reject(s.ctx, v, origin, x.key(), err)
	default:
		return err
	}
}
