package child

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// A frame is a little-endian header (uint32 kind, uint32 call number, uint64 body
// length) and a body. The parent sends one, and the child answers with any number
// of progress and response frames and then one other, all with the same call number.
// After each response, the child waits for next or stop. A predict may be sent before the one before it is answered (order.go).
//
// A child may answer the load by asking for a mux. The parent then has many calls open, whose frames
// are interleaved, and cancels a call by sending stop at any time. Only such a child sends stopping and blocked.
type frameKind uint32

const (
	kindLoad        frameKind = iota + 1 // the Program's Config as JSON
	kindPredict                          // uint32 length, the parameters as JSON, binary tensors; for sequences, a state
	kindStream                           // as predict, for a call that is answered with responses
	kindUnload                           // empty
	kindForget                           // uint64 handles
	kindNext                             // empty: go on to the next response
	kindStop                             // empty: close the generator, or cancel the call
	kindDone                             // binary tensors after predict, else JSON
	kindProgress                         // a float64
	kindResponse                         // binary tensors that predict yielded
	kindLost                             // JSON: the child has no state with that handle
	kindRefused                          // a failure as JSON: predict raised ValueError
	kindFailed                           // a failure as JSON
	kindInterrupted                      // the call was cancelled
	kindStopping                         // empty: the child has heard the stop
	kindBlocked                          // a blockage as JSON, with call number 0
	kindLeft                             // from the parent, a uint32: the caller of the item with that index has left
	kindMetrics                          // on descriptor 5, with call number 0: what Mesh.Record takes
)

const (
	headerSize = 16
	// MaxReply bounds the outputs of one run.
	MaxReply = 1 << 30
	// trustedSize is the most that is allocated for a body before so much of it has arrived.
	trustedSize = 4 << 20
)

// errProtocol means that something other than the host wrote to the socket.
var errProtocol = errors.New("sent a broken reply")

type frame struct {
	kind frameKind
	call uint32
	body []byte
}

// failure is an exception. Traceback is empty where the host itself found the mistake.
type failure struct {
	Message, Traceback string
	// Places is Traceback without the messages.
	Places string
	// Code is set where Message is already worded for callers.
	Code infer.Code
	// Causes has the texts in which to look for a GPU's faults.
	Causes []string
}

func (f frame) failure() failure {
	var result failure
	if err := json.Unmarshal(f.body, &result); err != nil {
		result.Message = errProtocol.Error()
	}
	return result
}

// String gives the most that is known.
func (f failure) String() string {
	if f.Traceback == "" {
		return f.Message
	}
	return "\n" + f.Traceback
}

// forLog is for a failure of predict, whose message may quote the input and so goes only to the caller.
func (f failure) forLog() string {
	if f.Places == "" {
		return f.Message
	}
	return "\n" + f.Places
}

// summarized puts the message before the traceback, for readers of the first line.
func (f failure) summarized() string {
	if f.Traceback == "" {
		return f.Message
	}
	first, _, _ := strings.Cut(f.Message, "\n")
	return first + f.String()
}

// putHeader fills the space that was left at the start of message, whose body may go on in rest.
func putHeader(message []byte, kind frameKind, call uint32, rest ...[]byte) {
	size := len(message) - headerSize
	for _, piece := range rest {
		size += len(piece)
	}
	binary.LittleEndian.PutUint32(message, uint32(kind))
	binary.LittleEndian.PutUint32(message[4:], call)
	binary.LittleEndian.PutUint64(message[8:], uint64(size))
}

type header struct {
	kind frameKind
	call uint32
	size uint64
}

func readHeader(r io.Reader) (header, error) {
	var raw [headerSize]byte
	_, err := io.ReadFull(r, raw[:])
	order := binary.LittleEndian
	return header{frameKind(order.Uint32(raw[:])), order.Uint32(raw[4:]), order.Uint64(raw[8:])}, err
}

// readFrame reads one frame from a child that has only this call open.
func readFrame(r io.Reader, call uint32) (frame, error) {
	return readFrameIf(r, func(h header) bool { return h.call == call && h.kind <= kindInterrupted })
}

// readAnyFrame reads one frame from a child with a mux.
func readAnyFrame(r io.Reader) (frame, error) {
	return readFrameIf(r, func(h header) bool { return h.kind <= kindBlocked })
}

// readFrameIf reads one frame of the child's into memory of its own.
func readFrameIf(r io.Reader, expected func(header) bool) (frame, error) {
	h, body, err := beginFrame(r)
	if err != nil {
		return frame{}, err
	}
	if h.kind < kindDone || !expected(h) || h.size > MaxReply || h.kind == kindProgress && h.size != 8 {
		return frame{}, fmt.Errorf("%w (header %+v)", errProtocol, h)
	}
	if body == nil {
		body, err = readBody(r, h.size)
	}
	return frame{h.kind, h.call, body}, err
}

func readBody(r io.Reader, size uint64) ([]byte, error) {
	first := make([]byte, min(size, trustedSize))
	if _, err := io.ReadFull(r, first); err != nil || size <= trustedSize {
		return first, err
	}
	tensor.MakeRoom(int(size))
	body := make([]byte, size)
	_, err := io.ReadFull(r, body[copy(body, first):])
	return body, err
}
