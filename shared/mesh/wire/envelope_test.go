package wire_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

func someTensors() []tensor.Tensor {
	return []tensor.Tensor{
		tensor.New("x", tensor.Shape{1, 2}, []float32{1, 2}),
		tensor.NewBytes("text", tensor.Shape{2}, []string{"a", ""}),
	}
}

func someEnvelope() wire.Envelope {
	return wire.Envelope{Inbox: "Inbox1", Requests: []wire.Request{
		{Request: infer.Request{
			ID: "1", Deadline: time.UnixMicro(1_800_000_000_000_001), Parameters: `{"k":1}`,
			Headers: map[string]string{"a": "b", "c": ""}, Inputs: someTensors(), Outputs: []string{"y", "z"},
		}},
		{Request: infer.Request{ID: "2"}, Stored: wire.Stored{Name: "object", Size: 1 << 33}},
	}}
}

func someFrames() []wire.Frame {
	return []wire.Frame{
		{RequestID: "1", Reply: infer.Reply{Outputs: someTensors()}},
		{RequestID: "1", Number: 1, Reply: infer.Reply{Final: true}, Stored: wire.Stored{Name: "object", Size: 9}},
		{RequestID: "2", Reply: infer.Reply{Final: true, Outputs: []tensor.Tensor{}, Err: infer.Errorf(infer.ModelFailed, "it broke")}},
	}
}

func TestEnvelopeRoundTrip(t *testing.T) {
	body := someEnvelope().Encode()
	require.LessOrEqual(t, len(body), someEnvelope().Size())
	decoded, err := wire.DecodeEnvelope(body)
	require.NoError(t, err)
	require.Equal(t, someEnvelope(), decoded)
}

func TestFramesRoundTrip(t *testing.T) {
	decoded, err := wire.DecodeFrames(wire.EncodeFrames(someFrames()...))
	require.NoError(t, err)
	require.Equal(t, someFrames(), decoded)
	for _, frame := range someFrames() {
		require.LessOrEqual(t, len(wire.EncodeFrames(frame)), frame.Size())
	}
}

func TestDamagedMessagesAreRefused(t *testing.T) {
	envelope, frames := someEnvelope().Encode(), wire.EncodeFrames(someFrames()...)
	for _, c := range []struct {
		body, otherKind []byte
		decode          func([]byte) error
	}{
		{envelope, frames, func(body []byte) error { _, err := wire.DecodeEnvelope(body); return err }},
		{frames, envelope, func(body []byte) error { _, err := wire.DecodeFrames(body); return err }},
	} {
		for length := range c.body {
			require.Error(t, c.decode(c.body[:length]), "the first %d bytes", length)
		}
		require.ErrorContains(t, c.decode([]byte(string(c.body)+"\x00")), "1 bytes too many")
		require.ErrorContains(t, c.decode(c.otherKind), "not in jetinfer's format")
		require.ErrorContains(t, c.decode(append([]byte{c.body[0], 2}, c.body[2:]...)), "format version 2")
		require.NotErrorIs(t, c.decode(append(c.body[:1:1], "his is text"...)), wire.ErrNewerFormat)
	}
}

func TestEnvelopeCannotChooseASubject(t *testing.T) {
	for _, inbox := range []string{"a.b", "a b", ">", "*", "a\r\n"} {
		_, err := wire.DecodeEnvelope(wire.Envelope{Inbox: inbox}.Encode())
		require.ErrorContains(t, err, "not one subject token")
	}
}

func TestNamesAreBounded(t *testing.T) {
	for _, set := range []func(*wire.Envelope, string){
		func(e *wire.Envelope, name string) { e.Inbox = name },
		func(e *wire.Envelope, name string) { e.Requests[0].ID = name },
		func(e *wire.Envelope, name string) { e.Requests[1].Stored.Name = name },
	} {
		envelope := someEnvelope()
		set(&envelope, strings.Repeat("a", wire.MaxNameLength))
		_, err := wire.DecodeEnvelope(envelope.Encode())
		require.NoError(t, err)
		set(&envelope, strings.Repeat("a", wire.MaxNameLength+1))
		_, err = wire.DecodeEnvelope(envelope.Encode())
		require.ErrorContains(t, err, "513 bytes; the limit is 512")
	}
}

// Whatever decodes must encode within its stated size, and decode to the same again.
func FuzzDecode(f *testing.F) {
	f.Add(someEnvelope().Encode())
	f.Add(wire.EncodeFrames(someFrames()...))
	f.Fuzz(func(t *testing.T, body []byte) {
		if envelope, err := wire.DecodeEnvelope(body); err == nil {
			encoded := envelope.Encode()
			require.LessOrEqual(t, len(encoded), envelope.Size())
			again, err := wire.DecodeEnvelope(encoded)
			require.NoError(t, err)
			require.Equal(t, envelope, again)
		}
		if frames, err := wire.DecodeFrames(body); err == nil {
			again, err := wire.DecodeFrames(wire.EncodeFrames(frames...))
			require.NoError(t, err)
			require.Equal(t, frames, again)
		}
	})
}

func TestFrameFlagsAreIndependent(t *testing.T) {
	report := &infer.Report{
		Version: 2, ComputeMS: 1.5, Members: map[string][]string{"<both>": {"a.y", "\x00"}},
		Timings: []infer.Timing{{Step: "outer/inner", Model: "m", Version: 1, StartMS: 1e-3, QueueMS: 123456789.125, ComputeMS: 3}},
	}
	for flags := range 8 {
		frame := wire.Frame{RequestID: "1", Number: 3, Heartbeat: flags&1 != 0, Reply: infer.Reply{Outputs: someTensors(), Final: flags&2 != 0}}
		if flags&4 != 0 {
			frame.Report = report
		}
		body := wire.EncodeFrames(frame)
		require.LessOrEqual(t, len(body), frame.Size())
		decoded, err := wire.DecodeFrames(wire.EncodeFrames(frame, frame))
		require.NoError(t, err)
		require.Equal(t, []wire.Frame{frame, frame}, decoded)
		for length := range body {
			_, err := wire.DecodeFrames(body[:length])
			require.Error(t, err, "the first %d bytes", length)
		}
	}
}

func TestADamagedReportIsRefused(t *testing.T) {
	body := wire.EncodeFrames(wire.Frame{Reply: infer.Reply{Report: &infer.Report{Version: 2}}})
	body[len(body)-1] = ','
	_, err := wire.DecodeFrames(body)
	require.Error(t, err)
}
