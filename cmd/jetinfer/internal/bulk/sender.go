package bulk

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

const (
	retryPause = 250 * time.Millisecond
	// maxUnanswered is how often a row must go unanswered on a working mesh before that counts as its own fault.
	maxUnanswered = 2
)

// sender gets each row its answer, or an error that is the row's own. It waits out everything else.
//
// A request that fails is halved until the failure belongs to one row. If the model has refused that row, or failed on
// it, the row has its error. But a timeout or a lost replica may be the row's doing as well as the mesh's. Such a row
// is sent again with nothing else of the job in flight, between two requests for a canary, which is a row that the
// model has answered. It is blamed only if it keeps failing while the canary passes.
type sender struct {
	target     *target
	parameters infer.Parameters
	priority   infer.Priority
	window     *window
	// canary is the inputs of a row that the model answers. It shows whether the mesh works.
	canary atomic.Pointer[[]tensor.Tensor]
	// trial is held for writing while one row is tried with nothing else of the job in its way.
	trial sync.RWMutex
	// answers counts the replies that came from the model, and lastError is what went wrong since the last.
	answers   atomic.Int64
	lastError atomic.Pointer[infer.Error]
}

// isRowsFault reports whether the model itself has refused the rows, or failed on them.
func isRowsFault(err *infer.Error) bool {
	return err.Code.BadRequest() || err.Code == infer.ModelFailed || err.Code == infer.ModelCrashed || err.Code == infer.ModelHung
}

// isTransient reports whether err may come from the mesh as well as from the rows.
func isTransient(err *infer.Error) bool {
	return slices.Contains([]infer.Code{infer.DeadlineExceeded, infer.Unavailable, infer.QueueFull, infer.Cancelled, infer.Internal}, err.Code)
}

// bisect halves the rows, whose inputs can be joined, until each failure belongs to one. Its error ends the job.
func (s *sender) bisect(ctx context.Context, rows []*row) error {
	s.trial.RLock()
	failure := s.attempt(ctx, rows)
	s.trial.RUnlock()
	switch {
	case ctx.Err() != nil:
		return context.Cause(ctx)
	case failure == nil:
		return nil
	case !isRowsFault(failure) && !isTransient(failure):
		return failure
	case len(rows) > 1:
		if err := s.bisect(ctx, rows[:len(rows)/2]); err != nil {
			return err
		}
		return s.bisect(ctx, rows[len(rows)/2:])
	case isRowsFault(failure):
		rows[0].err = failure.Shortened()
		return nil
	default:
		return s.retry(ctx, rows[0])
	}
}

// retry sends a row until it is answered, or until it is the only one that is not.
func (s *sender) retry(ctx context.Context, r *row) error {
	for {
		if err := broker.Sleep(ctx, retryPause); err != nil {
			return err
		}
		failure, guilty := s.try(ctx, r)
		switch {
		case ctx.Err() != nil:
			return context.Cause(ctx)
		case failure == nil:
			return nil
		case guilty || isRowsFault(failure):
			r.err = failure.Shortened()
			return nil
		case !isTransient(failure):
			return failure
		}
	}
}

// try finds a row guilty if it fails each time between two answers to the canary, with every replica in place.
func (s *sender) try(ctx context.Context, r *row) (failure *infer.Error, guilty bool) {
	s.trial.Lock()
	defer s.trial.Unlock()
	epoch := s.target.node.Conn.Epoch()
	meshWorks := func() bool {
		canary := s.canary.Load()
		if canary == nil || s.target.obstacle() != "" {
			return false
		}
		reply := s.send(ctx, *canary)
		return reply.Err == nil && s.target.node.Conn.Epoch() == epoch
	}
	worked := meshWorks()
	for range maxUnanswered {
		failure = s.attempt(ctx, []*row{r})
		if failure == nil || !isTransient(failure) || !worked || !meshWorks() {
			return failure, false
		}
	}
	return failure, true
}

// attempt sends the rows as one request, and gives each its outputs.
func (s *sender) attempt(ctx context.Context, rows []*row) *infer.Error {
	inputs := make([]tensor.Tensor, len(rows[0].inputs))
	parts := make([]tensor.Tensor, len(rows))
	for i := range inputs {
		for j, r := range rows {
			parts[j] = r.inputs[i]
		}
		var err error
		inputs[i], err = tensor.JoinCalls(parts)
		if err != nil {
			return infer.Classify(err, infer.InvalidInput)
		}
	}
	sent := time.Now()
	reply := s.send(ctx, inputs)
	if reply.Err == nil || reply.Err.Code == infer.DeadlineExceeded {
		s.window.timed(len(rows), time.Since(sent))
	}
	if reply.Err != nil {
		return reply.Err
	}
	canary := rows[0].inputs
	s.canary.Store(&canary)
	if len(rows) == 1 {
		rows[0].outputs = reply.Outputs
		return nil
	}
	if slices.ContainsFunc(reply.Outputs, func(t tensor.Tensor) bool { return len(t.Shape) == 0 || t.Rows() != len(rows) }) {
		return infer.Errorf(infer.ModelFailed, "%v did not give one row for each of %d", s.target.Version, len(rows))
	}
	for _, output := range reply.Outputs {
		for j, part := range output.SplitRows(slices.Repeat([]int{1}, len(rows))) {
			rows[j].outputs = append(rows[j].outputs, part)
		}
	}
	return nil
}

func (s *sender) send(ctx context.Context, inputs []tensor.Tensor) (reply infer.Reply) {
	if ctx.Err() != nil {
		return infer.Reply{Err: infer.ErrCallerLeft}
	}
	request := infer.Request{Inputs: inputs, Parameters: s.parameters, Headers: infer.WithPriority(map[string]string{infer.HeaderTimings: "true"}, s.priority)}
	replies := make(chan infer.Reply, 1)
	open, err := s.target.node.Caller.Start(s.target.Version, request, call.Wait, func(reply infer.Reply) { replies <- reply })
	if err != nil {
		return infer.Reply{Err: infer.AsError(err)}
	}
	select {
	case reply = <-replies:
	case <-ctx.Done():
		open.Cancel(infer.ErrCallerLeft)
		return infer.Reply{Err: infer.ErrCallerLeft}
	}
	if reply.Err != nil && !isRowsFault(reply.Err) {
		s.lastError.Store(reply.Err)
		s.window.halve()
		return reply
	}
	s.answers.Add(1)
	s.lastError.Store(nil)
	if reply.Err == nil {
		s.window.learn(reply.Report)
	}
	return reply
}

// obstacle says why no answer comes, or nothing if the model is merely slow.
func (s *sender) obstacle() string {
	if obstacle := s.target.obstacle(); obstacle != "" {
		return obstacle
	}
	if lastError := s.lastError.Load(); lastError != nil {
		return lastError.Shortened().Message
	}
	return ""
}
