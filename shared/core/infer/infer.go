// Package infer defines requests, replies and errors, and the two seams that
// work passes through: Handler, which the worker loop feeds, and Runner, which
// a runtime provides.
package infer

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Request is one call of one model version.
type Request struct {
	// ID matches replies to the request. The mesh assigns it; it is not the caller's own id.
	ID string
	// Deadline is when the caller stops waiting. Zero means never.
	Deadline time.Time
	// Timeout is the time that Deadline was made from, if the caller gave one. It only words the caller's error, and does not travel.
	Timeout time.Duration
	// Parameters are the caller's. They overlay the model's own.
	Parameters Parameters
	// Headers travel with the request to every step, and never reach the model.
	Headers map[string]string
	// Inputs are in the order of the model's signature.
	Inputs []tensor.Tensor
	// Outputs names the outputs that are wanted. Empty means all.
	Outputs []string
	// Stream asks for the model's responses one by one, in place of one answer. See spec.Version.Streams.
	Stream bool
	// StartBy is when the caller of a stream stops waiting for the first response. A stream that keeps producing
	// may go on until Deadline, which it has only if its caller gave one. StartBy is zero for other requests.
	StartBy time.Time
}

// Due is when the answer, or the first response of a stream, must have arrived. Zero means never.
func (r *Request) Due() time.Time { return Earlier(r.Deadline, r.StartBy) }

// Earlier picks the earlier of two limits, of which a zero one means never.
func Earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// Expired reports whether the deadline had passed at now.
func (r *Request) Expired(now time.Time) bool {
	return !r.Deadline.IsZero() && !now.Before(r.Deadline)
}

// Reply is one frame of the answer to a request.
type Reply struct {
	Outputs []tensor.Tensor
	// Err is set in place of Outputs, and only on the final frame.
	Err *Error
	// Final marks the last frame. A streaming model's has no outputs.
	Final bool
	// Report is nil when there is nothing to add.
	Report *Report
}

// Job is a request in the hands of a Handler.
type Job struct {
	Request
	// Context ends when the work is no longer wanted. Its cause says why.
	Context context.Context
	// Wanted ends when the caller leaves a job that may run on regardless, and whose Context therefore does not end.
	// It is nil unless the runner is a CallerWatcher.
	Wanted context.Context
	// Occupy is set for a handler with several runs at once. It calls this for the first job of each run that it starts,
	// and vacate once it has room for another.
	Occupy func() (vacate func())
	// Begun, if set, is called by an Overlapper for the first job of a run, when that is the one that its instance works on.
	Begun func()
	// Pressed means that more work is likely to follow the job's run at once, so no core is to spare.
	Pressed bool
	// Released is set for the job of a Pacer, which may call it more than once and from any goroutine.
	Released func()
	// Suspect is set by a Concurrent runner whose instance a run with this job has brought down.
	Suspect bool
	// Returnable means that the job goes back to its queue, for any replica to take, if it fails with Unavailable.
	// It is for a model that takes too long to restart for a caller to wait.
	Returnable bool
	// RunTimeout is how long one run of the model may take before it counts as hung.
	RunTimeout time.Duration
	// Lane is where the job came from. The tasks lane counts attempts, so a handler never retries its jobs.
	Lane Lane
	// Progress takes a share from 0 to 1. It is nil when nobody listens.
	Progress func(float64)
	// Deferred is set by a Deferrer when it puts the job off.
	Deferred bool
	// State is set for a request of a sequence.
	State State
	// Backlog is set, before the final Emit, by a handler that called other models for the job and found
	// requests waiting for one of them. The job's caller then knows of a backlog that is in no queue of its own.
	Backlog bool
	// MetUnloaded is set once a call that the model's code made for the job has failed while a model that it needs was unloaded.
	MetUnloaded bool
	// Calls has the timings, the usage and the sources of the calls that a model's own code has made for the job,
	// and what that code has said of its latest response.
	Calls Report
	// Emit sends a reply frame. It may be called from any goroutine, but not
	// concurrently, and exactly one call must carry Final. The others block while
	// the caller is behind, until Context ends.
	Emit func(Reply)
}

// Succeed ends the job with its outputs.
func (j *Job) Succeed(outputs []tensor.Tensor) {
	reply := Reply{Outputs: outputs, Final: true}
	if len(j.Calls.Timings) > 0 || j.Calls.Usage != (Usage{}) || !j.Calls.Sources.IsZero() || j.Calls.Parameters != "" {
		calls := j.Calls
		reply.Report = &calls
	}
	j.Emit(reply)
}

// Fail ends the job with an error.
func (j *Job) Fail(err error) { j.Emit(Reply{Err: AsError(err), Final: true}) }

// Handler does the work of one model version for one slot of the worker loop,
// which calls it from a single goroutine.
type Handler interface {
	// Room says how many rows the handler can take from a lane now. It is asked
	// again whenever one of the handler's jobs has ended.
	Room(lane Lane) int
	// Handle takes jobs and returns when it is ready to be asked for Room again.
	// It may answer them before it returns, or later from other goroutines.
	Handle(jobs []*Job)
}

// Deferrer is a Handler that may put off a job which would hold up the others.
type Deferrer interface {
	// TakeDeferred returns the jobs that Handle has left open for that reason. The caller gives
	// them to Handle again, live ones together and each task by itself, and then they are not put off.
	TakeDeferred() []*Job
}

// Batch is what a model computes on at once: one request, or the merged rows of several.
type Batch struct {
	// Inputs are in the order of the signature, without optional inputs that were left out.
	Inputs []tensor.Tensor
	// Pieces, unless nil, has the data of each input in pieces, and Inputs then have none. Only a Gatherer gets it.
	Pieces [][][]byte
	// Parameters are the model's, overlaid with the request's.
	Parameters Parameters
	// Items stands in for those two where several requests share a run of a version that takes lists. It has one for each job.
	Items []Item
	// Jobs are those that the rows belong to, and none for a run that nobody asked for. The slice is valid until Run returns.
	Jobs []*Job
	// Timeout is how long the model may compute before it counts as hung. Time
	// spent restarting an instance does not count. Zero means no limit.
	Timeout time.Duration
	// AwaitLoad, if set, is called by a Run that must first wait for its instance, as for a restart, which calls loaded after that.
	AwaitLoad func() (loaded func())
	// Progress takes a share from 0 to 1. It is nil when nobody listens.
	Progress func(float64)
	State    State
	// Yield is set for a streaming model, whose Run calls it with each response and
	// returns no outputs. It may block, which does not count towards Timeout; that
	// starts anew after each response. Its error ends the run.
	Yield func(outputs []tensor.Tensor) error
}

// State names what an instance keeps between the requests of one sequence. The zero value is none.
type State struct {
	// Handle is never used for another sequence in this process.
	Handle uint64
	// New asks for an empty state. Otherwise one that the instance does not have is a SequenceLost error.
	New bool
}

// Forgetter is a Handler or a Runner that keeps the state of sequences.
type Forgetter interface {
	// Forget frees a state soon. It may be called from any goroutine, and does not block.
	Forget(handle uint64)
}

// Runner is one loaded instance of a model. Its methods are not called concurrently, unless it is Concurrent or an Overlapper.
type Runner interface {
	// Run computes the outputs, which must stay valid after later runs. It must
	// not change the inputs. When ctx ends it stops as soon as it can. An error
	// that is not an *Error counts as ModelFailed.
	Run(ctx context.Context, batch Batch) ([]tensor.Tensor, error)
	Close() error
}
