package child

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Mesh lets the code of one loaded revision call other models. All of its methods are safe for concurrent use.
type Mesh interface {
	// Expect notes that the code is going to call a model.
	Expect(model string)
	// Begin returns the Caller for one run, which began at that time. Work that belongs to no request has no jobs.
	// The jobs may be used until End returns.
	Begin(jobs []*infer.Job, began time.Time) Caller
	// Record takes changes to the metrics that the code keeps, as status.Custom reads them.
	Record(changes []byte)
}

// Caller makes the calls of one run.
type Caller interface {
	// Call returns when the callee has given its last response, or ctx has ended. An error is an *infer.Error.
	Call(ctx context.Context, call Call) error
	// End says that the run is over, and adds to its jobs' reports. Calls that are open, or just beginning, go on.
	End()
}

// Call is a call of a model. What its inputs mean depends on the version that it goes to, so the two functions are given that.
type Call struct {
	Model string
	// Version is 0 for the default.
	Version    int
	Stream     bool
	Parameters infer.Parameters
	// ID is what the callee sees as its caller's own id. Outputs names those that are wanted, and is empty for all.
	ID      string
	Outputs []string
	// Timeout is 0 if only the run's deadline and the callee's own limits apply.
	Timeout time.Duration
	// Inputs is called again if a push makes the call go to another revision.
	Inputs func(v *spec.Version) ([]tensor.Tensor, error)
	// Respond takes the answer, or each response of a stream, which waits for it. Its error ends the call.
	Respond func(v *spec.Version, reply infer.Reply) error
}
