package child

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"net"
	"sync"
	"syscall"
	"time"
)

// warningInterval is the least time between two warnings of a blocked event loop.
const warningInterval = time.Minute

// mux is the conversation with a host that has many calls open at once. It begins after the load, if the host asks for it.
// One goroutine reads the socket and passes each frame to its call, and another writes, so that no call is ever stuck in
// the socket when its time runs out. Neither waits for a call: a stream sends its next response only when asked to.
//
// A host that runs one call at a time has no mux. Its caller reads the socket itself, which saves two hand-overs.
type mux struct {
	child *child
	log   *slog.Logger
	// unsent tells the writer that the outbox has frames.
	unsent  chan struct{}
	running sync.WaitGroup
	// ended closes when the process has ended or been killed, and ending is complete.
	ended chan struct{}

	mu     sync.Mutex // guards the rest
	open   map[uint32]*openCall
	last   uint32
	outbox net.Buffers
	// blockage is the zero value while the host's event loop runs.
	blockage blockage
	warned   time.Time
	ending   ending
	closed   bool
}

// openCall is a call that the host has not answered yet.
type openCall struct {
	number   uint32
	progress func(float64)
	// frames has room for a response and for the answer, which follows unasked when the call is stopped.
	frames chan frame
	// stopping is set when the host has heard that the call is to stop. The mux's lock guards it.
	stopping bool
}

// blockage is the body of a blocked frame.
type blockage struct {
	// Call is the one whose code keeps the event loop from running. It is 0 for code that belongs to none.
	Call uint32
	// Place names the file, the line and the function.
	Place string
}

// ending is the error of all calls that were open when a process ended.
type ending struct {
	// description says what happened to the process.
	description string
	// calls counts them.
	calls int
	// hung is set if the process was killed because a call would not stop. culprit is that call, or 0 if it is not known
	// which one held the process up. place is where the event loop was blocked, if it was.
	hung    bool
	culprit uint32
	place   string
	// unread is set if the process ended before it had read all that was sent.
	unread bool
	// fatal is an answer with a fatal CUDA error. The call that it answers may only have been the first to notice.
	fatal frame
}

func (e *ending) Error() string { return e.description }

func startMux(c *child, log *slog.Logger) *mux {
	m := &mux{child: c, log: log, unsent: make(chan struct{}, 1), ended: make(chan struct{}), open: map[uint32]*openCall{}, last: c.lastCall}
	m.running.Go(m.read)
	m.running.Go(m.write)
	return m
}

// begin numbers a call. It returns nil if the process has already ended.
func (m *mux) begin(progress func(float64)) *openCall {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.closed {
		return nil
	}
	m.last = nextNumber(m.last)
	for m.open[m.last] != nil {
		m.last = nextNumber(m.last)
	}
	call := &openCall{number: m.last, progress: progress, frames: make(chan frame, 2)}
	m.open[call.number] = call
	return call
}

func (m *mux) send(call *openCall, r request) {
	// The header is not written into the message, which the writer of a process that has died may still be reading.
	pieces := append([][]byte{make([]byte, headerSize), r.message[headerSize:]}, r.rest...)
	putHeader(pieces[0], r.kind, call.number, pieces[1:]...)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.post(share(m.child.window, pieces...)...)
}

// tell sends a small frame.
func (m *mux) tell(call *openCall, kind frameKind, body ...byte) {
	message := append(make([]byte, headerSize), body...)
	putHeader(message, kind, call.number)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.post(message)
}

// post is called with mu held.
func (m *mux) post(pieces ...[]byte) {
	m.outbox = append(m.outbox, pieces...)
	select {
	case m.unsent <- struct{}{}:
	default:
	}
}

func (m *mux) write() {
	for {
		select {
		case <-m.unsent:
		case <-m.ended:
			return
		}
		m.mu.Lock()
		frames := m.outbox
		m.outbox = nil
		m.mu.Unlock()
		if _, err := frames.WriteTo(m.child.conn); err != nil {
			m.mu.Lock()
			m.ending.unread = true
			m.mu.Unlock()
			return
		}
	}
}

func (m *mux) read() {
	defer close(m.ended)
	var err error
	var received frame
	for err == nil {
		received, err = readAnyFrame(m.child.reader)
		if err == nil {
			err = m.route(received)
		}
	}
	m.mu.Lock()
	m.close()
	m.ending.unread = m.ending.unread || errors.Is(err, syscall.ECONNRESET)
	m.mu.Unlock()
	if errors.Is(err, errFatal) {
		m.child.killFor(faultFatal)
	}
	description := m.child.explain(err)
	m.mu.Lock()
	defer m.mu.Unlock()
	m.ending.description = description
}

// close refuses further calls, and counts those that end with the process. mu is held.
func (m *mux) close() {
	if !m.closed {
		m.closed, m.ending.calls = true, len(m.open)
		m.child.broken.Store(true)
	}
}

var errFatal = errors.New(faultFatal)

func (m *mux) route(received frame) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	call := m.open[received.call]
	switch {
	case received.kind == kindBlocked:
		m.blockage = blockage{}
		if json.Unmarshal(received.body, &m.blockage) != nil {
			return errProtocol
		}
		m.warn(m.blockage.Place)
	case received.kind == kindProgress:
		// A thread of the model's may report after the answer.
		if call != nil {
			reportProgress(call.progress, received.body)
		}
	case received.kind == kindStopping:
		if call != nil {
			call.stopping = true
		}
	case call == nil || len(call.frames) == cap(call.frames):
		return fmt.Errorf("%w (nothing was due for call %d)", errProtocol, received.call)
	case received.fatalCause() != "":
		m.ending.fatal = received
		return errFatal
	default:
		if received.kind != kindResponse {
			delete(m.open, call.number)
		}
		call.frames <- received
	}
	return nil
}

// warn logs where the event loop is blocked, unless it has lately done so. mu is held.
func (m *mux) warn(place string) {
	if place == "" || time.Since(m.warned) < warningInterval {
		return
	}
	m.warned = time.Now()
	m.log.Warn("the event loop is blocked at " + place + ", which holds up every call; " +
		"await an async function there, or move the work to a thread with asyncio.to_thread")
}

// blocked reports whether the host's event loop is held up.
func (m *mux) blocked() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.blockage.Place != ""
}

// heldUp reports whether another call blocks the event loop. That one's own timeout puts an end to it.
func (m *mux) heldUp(call *openCall) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.blockage.Call != call.number && m.open[m.blockage.Call] != nil
}

// killFor ends the process because a call has not stopped.
func (m *mux) killFor(ctx context.Context, call *openCall) {
	m.mu.Lock()
	first := !m.closed
	if first {
		m.close()
		m.ending.hung, m.ending.place = true, m.blockage.Place
		// A host that has not even heard is held up as a whole, by any of its calls.
		if m.blockage.Call == call.number || call.stopping && m.blockage.Place == "" {
			m.ending.culprit = call.number
		}
	}
	m.mu.Unlock()
	if !first {
		return
	}
	m.child.dumpStacks()
	if ctx.Err() != nil {
		m.child.killFor(faultUnstoppable)
	} else {
		m.child.killFor(faultHung)
	}
}

// outcome is for use once ended has closed.
func (m *mux) outcome() *ending {
	m.mu.Lock()
	defer m.mu.Unlock()
	outcome := m.ending
	return &outcome
}

// nextNumber wraps around, and skips 0, which the host uses for no call.
func nextNumber(last uint32) uint32 { return last%math.MaxUint32 + 1 }

func reportProgress(to func(float64), body []byte) {
	share := math.Float64frombits(binary.LittleEndian.Uint64(body))
	if to != nil && share >= 0 && share <= 1 {
		to(share)
	}
}
