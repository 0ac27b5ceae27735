package child

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/socket"
)

const (
	// interruptWait is how long a cancelled predict has to stop before its process is killed.
	interruptWait = 2 * time.Second
	// signalInterval repeats the signal: one that arrives just before a blocking call does not wake it.
	signalInterval = 100 * time.Millisecond
	// exitWait is how long a process that should be ending has to do so.
	exitWait = 2 * time.Second
	// socketBuffer lets an image cross in one write where there is no window.
	socketBuffer = 4 << 20
	readBuffer   = 64 << 10
	// dumpWait is how long a process that is about to be killed has to print where its threads are.
	dumpWait = 100 * time.Millisecond
)

// The reasons for which a process is killed, as they continue its name in the log.
const (
	faultHung        = "hung"
	faultUnstoppable = "did not stop when its call was cancelled"
	faultFatal       = "had a fatal CUDA error"
)

// errUnread marks a call that the child cannot have begun, because it ended before reading it.
var errUnread = errors.New("the call was not read")

// child is the parent's side of the conversation with one host process.
type child struct {
	*process
	program Program
	conn    *net.UnixConn
	// quick is conn, for what is not written in pieces.
	quick  net.Conn
	reader *inlet
	// lone is set while the run that is awaited has no others pressing behind it.
	lone atomic.Bool
	// window is nil where processes cannot share memory.
	window *shm.Window
	// cancels is the pipe that names each call that is cancelled.
	cancels  *os.File
	lastCall uint32
	// answered is set once a host without a mux has answered a predict.
	answered bool
	// listens is as in traits.
	listens bool
	// broken is set once the conversation cannot go on.
	broken atomic.Bool
	// mux is nil for a host that has one call open at a time.
	mux *mux
	// outgoing is nil unless the program has a mesh.
	outgoing *outgoing
}

func startChild(program Program, host, guard *exec.Cmd, calls *atomic.Bool, log *slog.Logger) (*child, error) {
	conn, theirs, err := socketPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	cancelled, cancels, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	defer cancelled.Close()
	host.ExtraFiles = []*os.File{theirs, cancelled, nil, nil}
	var callsConn *net.UnixConn
	if program.Mesh != nil {
		var theirs *os.File
		callsConn, theirs, err = socketPair()
		if err != nil {
			return nil, errors.Join(err, conn.Close(), cancels.Close())
		}
		defer theirs.Close()
		host.ExtraFiles[2] = theirs
	}
	window := shm.NewWindow()
	host.ExtraFiles[3] = window.File()
	p, err := startProcess(host, guard, log)
	if err != nil {
		window.Close()
		if callsConn != nil {
			_ = callsConn.Close()
		}
		return nil, errors.Join(err, conn.Close(), cancels.Close())
	}
	go func() {
		// A process that the model forked in native code could keep the socket open.
		<-p.exited
		_, _ = conn.CloseRead(), conn.CloseWrite()
	}()
	c := &child{process: p, program: program, conn: conn, window: window, cancels: cancels}
	c.quick = socket.Eager(conn, c.lone.Load)
	c.reader = newInlet(c.quick, window)
	if callsConn != nil {
		c.outgoing = serveOutgoing(program.Mesh, callsConn, calls, func() { p.killFor("sent a broken call of another model") })
	}
	return c, nil
}

func socketPair() (ours *net.UnixConn, theirs *os.File, err error) {
	// macOS has no SOCK_CLOEXEC, and the lock keeps the descriptors from other children.
	syscall.ForkLock.RLock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err == nil {
		syscall.CloseOnExec(fds[0])
		syscall.CloseOnExec(fds[1])
	}
	syscall.ForkLock.RUnlock()
	if err != nil {
		return nil, nil, fmt.Errorf("making a socket pair: %w", err)
	}
	for _, fd := range fds {
		_ = syscall.SetsockoptInt(fd, syscall.SOL_SOCKET, syscall.SO_SNDBUF, socketBuffer)
	}
	file, theirs := os.NewFile(uintptr(fds[0]), "parent"), os.NewFile(uintptr(fds[1]), "child")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, nil, errors.Join(err, theirs.Close())
	}
	return conn.(*net.UnixConn), theirs, nil
}

// request is one frame for the child.
type request struct {
	kind frameKind
	// message is the body, after headerSize bytes of space.
	message []byte
	// rest continues the body. Large tensors are sent from where they are.
	rest    [][]byte
	timeout time.Duration
	// patience is the longest that one of many calls may go on after its caller has left.
	patience time.Duration
	progress func(float64)
	// awaitLoad and jobs are as in infer.Batch.
	awaitLoad func() (loaded func())
	jobs      []*infer.Job
	// listed means that the jobs are the items of a list, of which the host hears when one is left.
	listed bool
	// respond takes the body of each response. It is nil unless the call streams.
	respond func(body []byte)
}

func (r request) predicts() bool { return r.kind == kindPredict || r.kind == kindStream }

// deadline is when the child counts as hung, if it starts now.
func (r request) deadline() time.Time {
	if r.timeout <= 0 {
		return time.Time{}
	}
	return time.Now().Add(r.timeout)
}

// call sends a request and returns its answer. When ctx ends it interrupts a predict, or
// kills a child that is doing anything else. After an error the child is broken, and the
// caller must end it; past the timeout that error is os.ErrDeadlineExceeded.
func (c *child) call(ctx context.Context, r request) (frame, error) {
	if c.mux != nil {
		return c.mux.call(ctx, r)
	}
	return c.converse(ctx, r, posted{}, nil)
}

// posted is a call whose frame has been written, or has failed to be. Its number is never 0.
type posted struct {
	number uint32
	err    error
}

// post writes a request to a host without a mux. The call must then be given to converse or forget.
func (c *child) post(ctx context.Context, r request) posted {
	number := c.number(ctx, r)
	return posted{number, c.send(r)}
}

// number makes a request the next call.
func (c *child) number(ctx context.Context, r request) uint32 {
	c.lastCall = nextNumber(c.lastCall)
	if c.outgoing != nil && r.predicts() {
		c.outgoing.begin(ctx, c.lastCall, r.jobs)
	}
	putHeader(r.message, r.kind, c.lastCall, r.rest...)
	return c.lastCall
}

func (c *child) forget(call posted, failed bool) {
	if c.outgoing != nil {
		c.outgoing.end(call.number, failed)
	}
}

// converse is call for a host without a mux. It sends the request unless that has been posted. own is nil for one that is not a run.
func (c *child) converse(ctx context.Context, r request, call posted, own *place) (answer frame, err error) {
	unsent := call.number == 0
	if unsent {
		call.number = c.number(ctx, r)
	}
	defer func() { c.forget(call, answer.kind != kindDone) }()
	due := r.deadline()
	_ = c.conn.SetDeadline(due)
	if ctx.Done() != nil {
		ended, acted := make(chan struct{}), make(chan struct{})
		stop := context.AfterFunc(ctx, func() {
			defer close(acted)
			switch {
			case !r.predicts():
				c.kill()
			case c.listens:
				c.askToStop(call.number, r, due, context.Cause(ctx))
			default:
				c.interrupt(call.number, ended)
			}
		})
		defer func() {
			// The next call must not get this one's deadline.
			if !stop() {
				close(ended)
				<-acted
			}
		}()
	}
	if unsent {
		call.err = c.send(r)
	}
	if r.listed {
		number := call.number
		defer watchLeaving(r, func(index []byte) { c.tell(kindLeft, number, index) })()
	}
	if own != nil && call.err == nil {
		own.begun(c, r)
	}
	c.lone.Store(len(r.jobs) > 0 && !r.jobs[0].Pressed)
	answer, err = c.await(ctx, r, call, own)
	if err != nil {
		c.broken.Store(true)
	} else if own != nil {
		c.answered = true
	}
	return answer, err
}

func (c *child) send(r request) (err error) {
	if r.rest == nil {
		_, err = c.quick.Write(r.message)
		return err
	}
	pieces := net.Buffers(share(c.window, append([][]byte{r.message}, r.rest...)...))
	_, err = pieces.WriteTo(c.conn)
	return err
}

func (c *child) await(ctx context.Context, r request, call posted, own *place) (frame, error) {
	number, err, responded := call.number, call.err, false
	for err == nil {
		var answer frame
		answer, err = readFrame(c.reader, number)
		if err != nil {
			break
		}
		switch {
		case answer.kind == kindProgress:
			reportProgress(r.progress, answer.body)
		case answer.kind != kindResponse:
			return answer, nil
		case r.respond == nil:
			return frame{}, errProtocol
		default:
			responded = true
			c.passOn(ctx, r, number, answer.body)
		}
	}
	// Linux resets a connection whose other end closes with data unread. That may also be a follower's.
	followed := own != nil && own.followed.Load()
	if !responded && !followed && (errors.Is(err, syscall.EPIPE) || errors.Is(err, syscall.ECONNRESET)) {
		return frame{}, errUnread
	}
	return frame{}, err
}

// passOn hands over one response while the child computes the next, and no more than that one.
func (c *child) passOn(ctx context.Context, r request, number uint32, body []byte) {
	verdict := kindNext
	if !c.renewDeadline(ctx, r) {
		verdict = kindStop
	}
	message := make([]byte, headerSize)
	putHeader(message, verdict, number)
	// If the child has died, the next read says so.
	_, _ = c.quick.Write(message)
	if verdict == kindNext {
		r.respond(body)
		c.renewDeadline(ctx, r)
	}
}

// renewDeadline starts the timeout anew, and reports whether the call is still wanted.
func (c *child) renewDeadline(ctx context.Context, r request) bool {
	// In this order, the long deadline never outlasts the short one of an interrupt.
	_ = c.conn.SetDeadline(r.deadline())
	if ctx.Err() == nil {
		return true
	}
	_ = c.conn.SetDeadline(time.Now().Add(interruptWait))
	return false
}

// interrupt names the call to the host, and signals one that needs it until the call has ended, which the new deadline ensures.
func (c *child) interrupt(number uint32, ended <-chan struct{}) {
	deadline := time.Now().Add(interruptWait)
	_, _ = c.conn.SetDeadline(deadline), c.cancels.SetWriteDeadline(deadline)
	_, _ = c.cancels.Write(binary.LittleEndian.AppendUint32(nil, number))
	for c.program.Interrupt != nil {
		_ = c.host.Process.Signal(c.program.Interrupt)
		select {
		case <-ended:
			return
		case <-time.After(signalInterval):
		}
	}
}

// dumpStacks has a host with a mux print where each of its threads is, which works even while one holds the GIL.
func (c *child) dumpStacks() {
	if c.program.Interrupt != nil {
		_ = c.host.Process.Signal(c.program.Interrupt)
		c.awaitExit(dumpWait)
	}
}

// explain ends a child whose call failed with err, and says what happened to it.
func (c *child) explain(err error) string {
	if lost, ok := errors.AsType[*casualty](err); ok {
		return lost.description
	}
	fault, subject := err.Error(), "its "+c.program.Name+" process "
	if !errors.Is(err, errProtocol) {
		if c.awaitExit(exitWait) {
			return subject + c.describeExit()
		}
		fault = "closed its socket to jetinfer (descriptor 3)"
	}
	c.killFor(fault)
	return subject + fault
}

// usable reports whether a call is worth trying.
func (c *child) usable() bool {
	select {
	case <-c.exited:
		return false
	default:
		return !c.broken.Load()
	}
}

// release kills the process if it is still running, and waits for its end. Unlike
// the other methods, it may be called during a call.
func (c *child) release() {
	c.kill()
	<-c.exited
	_, _ = c.conn.Close(), c.cancels.Close()
	if c.mux != nil {
		c.mux.running.Wait()
	}
	c.window.Close()
	if c.outgoing != nil {
		c.outgoing.close()
	}
}
