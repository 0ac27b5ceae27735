package child

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/shm"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const socketDescriptor, cancelDescriptor = 3, 4

// server is the child's side of the conversation, for a host written in Go.
type server struct {
	socket *os.File
	load   func(config []byte) (infer.Runner, error)
	runner infer.Runner

	mu sync.Mutex // guards the rest
	// running is the last call that began, which stop ends. cancelled is the last that the parent gave up.
	running, cancelled uint32
	stop               context.CancelFunc
}

// Serve is the whole life of a host. It gives load the Program's Config, and runs the parent's batches, without
// parameters, progress, streams or states. It returns after the unload, or as soon as the parent has gone, even
// during a run. The process must then exit.
func Serve(load func(config []byte) (infer.Runner, error)) error {
	s := &server{socket: os.NewFile(socketDescriptor, "socket"), load: load}
	if info, err := s.socket.Stat(); err != nil || info.Mode()&os.ModeSocket == 0 {
		return errors.New("only jetinfer itself starts this command; to host a model, run `jetinfer model NAME`")
	}
	ended := make(chan error, 2)
	go func() { ended <- s.watch(os.NewFile(cancelDescriptor, "cancels")) }()
	go func() { ended <- s.serve() }()
	return <-ended
}

// watch cancels the calls that the parent names, until the pipe closes with the parent.
func (s *server) watch(cancels io.Reader) error {
	for {
		var number uint32
		if err := binary.Read(cancels, binary.LittleEndian, &number); err != nil {
			return fmt.Errorf("the parent has gone: %w", err)
		}
		s.mu.Lock()
		s.cancelled = number
		if s.running == number {
			s.stop()
		}
		s.mu.Unlock()
	}
}

func (s *server) serve() error {
	// CUDA keeps handles for each thread that calls it.
	runtime.LockOSThread()
	window := shm.InheritWindow(windowDescriptor)
	reader := newInlet(s.socket, window)
	for {
		h, body, err := beginFrame(reader)
		if err == nil && body == nil {
			body, err = readBody(reader, h.size)
		}
		if err != nil {
			return fmt.Errorf("the parent has gone: %w", err)
		}
		kind := kindDone
		pieces, err := s.answer(h, body)
		if err != nil {
			pieces = make([][]byte, 1)
			kind, pieces[0] = encodeFailure(err)
		}
		putHeader(pieces[0], kind, h.call, pieces[1:]...)
		for _, piece := range share(window, pieces...) {
			if _, err := s.socket.Write(piece); err != nil {
				return err
			}
		}
		if h.kind == kindUnload {
			return nil
		}
	}
}

// answer returns the pieces of a done frame, which start with headerSize bytes of space.
func (s *server) answer(h header, body []byte) (pieces [][]byte, err error) {
	switch h.kind {
	case kindLoad:
		s.runner, err = s.load(body)
	case kindPredict:
		return s.predict(h.call, body)
	case kindUnload:
		err = s.runner.Close()
	}
	return [][]byte{append(make([]byte, headerSize), "{}"...)}, err
}

func (s *server) predict(call uint32, body []byte) ([][]byte, error) {
	parameters := 4 + binary.LittleEndian.Uint32(body)
	inputs, _, err := tensor.CutBinary(body[parameters:])
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	s.mu.Lock()
	s.running, s.stop = call, stop
	if s.cancelled == call {
		stop()
	}
	s.mu.Unlock()
	outputs, err := s.runner.Run(ctx, infer.Batch{Inputs: inputs})
	if err != nil {
		return nil, err
	}
	size := tensor.BinarySize(outputs)
	if size > MaxReply {
		return nil, fmt.Errorf("the outputs take %d bytes; the limit is %d", size, MaxReply)
	}
	if size >= shm.MinSize {
		return tensor.BinaryPieces(make([]byte, headerSize), outputs), nil
	}
	return [][]byte{tensor.AppendBinary(make([]byte, headerSize, headerSize+size), outputs)}, nil
}

func encodeFailure(err error) (frameKind, []byte) {
	raised := failure{Message: infer.AsError(err).Shortened().Message}
	raised.Causes = []string{raised.Message}
	if coded, ok := errors.AsType[*infer.Error](err); ok {
		raised.Code = coded.Code
	}
	body, _ := json.Marshal(raised) // strings always encode
	return kindFailed, append(make([]byte, headerSize), body...)
}
