// Package child runs one instance of a model in a supervised process of its own,
// which is replaced when it dies, hangs or has had a fatal CUDA error.
package child

import (
	"context"
	"encoding/json"
	"log/slog"
	"os"
	"os/exec"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Program is what hosts a model. It speaks the frames of this package on descriptor 3,
// and reads the numbers of cancelled calls from descriptor 4.
type Program struct {
	// Name says in messages what kind of process it is, such as "Python".
	Name string
	// Commands prepares each start. The guard leads the host's process group, and kills it when
	// its own input closes. It is nil for a host that starts no processes and ends with its parent.
	Commands func(ctx context.Context) (host, guard *exec.Cmd, err error)
	// Interrupt, unless nil, is sent to a host whose one call has been cancelled. A host with a mux gets it before it is
	// killed for a hang, and prints where its threads are.
	Interrupt os.Signal
	// Config is the body of the load frame, before it becomes JSON.
	Config any
	// Mesh, unless nil, serves the calls that the model makes on descriptor 5.
	Mesh Mesh
	// LogMessages lets the log have the messages of predict's exceptions, which may quote an input.
	LogMessages bool
}

// Start returns once a process has loaded the model. ctx bounds only the load.
func Start(ctx context.Context, v *spec.Version, program Program, log *slog.Logger) (*Instance, error) {
	config, err := json.Marshal(program.Config)
	if err != nil {
		return nil, err
	}
	l := &launcher{version: v, program: program, config: config, log: log}
	first, err := l.launch(ctx)
	if err != nil {
		return nil, err
	}
	instance := &Instance{version: v, name: program.Name, log: log, report: newReporter(program, log), traits: *l.traits, supervisor: supervise(l, first)}
	if v.Sequence != nil {
		instance.states = watchStates(instance.supervisor)
	}
	return instance, nil
}

// launcher makes the children of one instance.
type launcher struct {
	version *spec.Version
	program Program
	config  []byte
	log     *slog.Logger
	// calls is set once any child has named or called another model.
	calls atomic.Bool
	// traits is nil until the first child has loaded.
	traits *traits
}

// traits is the answer to a load. Only the loaded class shows these.
type traits struct {
	TakesProgress bool `json:"takes_progress"`
	// Concurrency is 0 for a host that answers each call before it reads the next. Any other has a mux, and takes that many at once.
	Concurrency int `json:"concurrency"`
	// Cancels means that stopping a call is cheap and safe, so that it is done whenever the caller leaves.
	Cancels bool `json:"cancels"`
	// Listens is for a host without a mux. See listening.go.
	Listens bool `json:"listens"`
}

// launch returns a child that has loaded the model.
func (l *launcher) launch(ctx context.Context) (c *child, err error) {
	host, guard, err := l.program.Commands(ctx)
	if err != nil {
		return nil, l.failed(ctx, err)
	}
	c, err = startChild(l.program, host, guard, &l.calls, l.log)
	if err != nil {
		return nil, l.failed(ctx, err)
	}
	answer, err := c.call(ctx, request{kind: kindLoad, message: append(make([]byte, headerSize), l.config...)})
	var loaded traits
	switch {
	case err != nil:
		ending := c.explain(err)
		err = l.failed(ctx, ending+c.lastOutput())
	case answer.kind != kindDone:
		err = l.failed(ctx, answer.failure().summarized())
	case json.Unmarshal(answer.body, &loaded) != nil || ctx.Err() != nil:
		err = l.failed(ctx, errProtocol)
	case l.traits != nil && loaded.Concurrency != l.traits.Concurrency:
		err = l.failed(ctx, "predict was async in one process and plain in another")
	default:
		l.traits, c.listens = &loaded, loaded.Listens
		if loaded.Concurrency > 0 {
			_ = c.conn.SetDeadline(time.Time{})
			c.mux = startMux(c, l.log)
		}
		return c, nil
	}
	c.release()
	return nil, err
}

// failed gives the reason why a load failed, unless the end of ctx is the real one. Callers name the version.
func (l *launcher) failed(ctx context.Context, reason any) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return infer.Errorf(infer.ModelFailed, "%v", reason)
}
