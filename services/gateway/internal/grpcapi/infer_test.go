package grpcapi

import (
	"context"
	"math"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/mem"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

func TestDoublesReachTheModelAsFloats(t *testing.T) {
	set := func(value float64) (body codec.Call, err error) {
		given := parameters{"p": {ParameterChoice: &inference.InferParameter_DoubleParam{DoubleParam: value}}}
		err = body.SetParameters(parameterValues(given))
		return body, err
	}
	for value, want := range map[float64]infer.Parameters{2: `{"p":2.0}`, 0.25: `{"p":0.25}`} {
		body, err := set(value)
		require.NoError(t, err)
		require.Equal(t, want, body.Parameters)
	}
	for _, value := range []float64{math.NaN(), math.Inf(1)} {
		_, err := set(value)
		require.True(t, infer.HasCode(err, infer.InvalidInput), err)
	}
}

func TestALongErrorFitsInMetadata(t *testing.T) {
	failure := status.Convert(asStatus(t.Context(), infer.Errorf(infer.ModelFailed, "start%send", strings.Repeat("é", 5000))))
	require.Equal(t, codes.Internal, failure.Code())
	require.Less(t, 3*len(failure.Message()), 8000)
	require.True(t, utf8.ValidString(failure.Message()))
	require.Regexp(t, `^starté.*éend$`, failure.Message())
}

func TestStreamingRequestsWaitOnlyWhereOrderIsPromised(t *testing.T) {
	request := func(v spec.Version, parameters infer.Parameters) *ingress.Request {
		return &ingress.Request{Version: &v, Request: infer.Request{Parameters: parameters, Stream: v.Streaming}}
	}
	ended, end := context.WithCancel(t.Context())
	end()
	free := spec.Version{Model: "m", Streaming: true}
	ordered := spec.Version{Model: "m", Streaming: true, Ordered: true}
	stateful := spec.Version{Model: "m", Streaming: true, Sequence: &spec.Sequence{}}
	for name, c := range map[string]struct {
		first, second *ingress.Request
		waits         bool
	}{
		"one response each": {request(spec.Version{Model: "a"}, ""), &ingress.Request{}, true},
		"generations":       {request(free, ""), request(free, ""), false},
		"ordered":           {request(ordered, ""), request(ordered, ""), true},
		"one sequence":      {request(stateful, `{"sequence_id":1}`), request(stateful, `{"sequence_id":1}`), true},
		"two sequences":     {request(stateful, `{"sequence_id":1}`), request(stateful, `{"sequence_id":2}`), false},
	} {
		var order ingress.Order[line]
		first, second := joinLine(&order, c.first), joinLine(&order, c.second)
		require.Equal(t, c.waits, !second.Wait(ended), name)
		first.Leave()
		require.True(t, second.Wait(t.Context()), name)
		second.Leave()
	}
}

func FuzzRequests(f *testing.F) {
	v := &spec.Version{Inputs: []tensor.Info{{Name: "x", Datatype: tensor.Int8}}, Outputs: []tensor.Info{{Name: "y", Datatype: tensor.FP32}}}
	for _, raw := range [][][]byte{nil, {{1, 0, 0, 0, 'a'}}} {
		input := &inference.ModelInferRequest_InferInputTensor{Name: "x", Datatype: "BYTES", Shape: []int64{1}}
		if raw == nil {
			input.Datatype, input.Contents = "INT8", &inference.InferTensorContents{IntContents: []int32{-1}}
		}
		seed, err := proto.Marshal(&inference.ModelInferRequest{
			Inputs: []*inference.ModelInferRequest_InferInputTensor{input}, RawInputContents: raw,
			Outputs: []*inference.ModelInferRequest_InferRequestedOutputTensor{{Name: "y", Parameters: parameters{"classification": {}}}},
		})
		require.NoError(f, err)
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, encoded []byte) {
		var message inference.ModelInferRequest
		if newCodec(1<<20).Unmarshal(mem.BufferSlice{mem.SliceBuffer(encoded)}, &message) != nil {
			return
		}
		inputs, inputErr := decodeInputs(v, &message, nil)
		_, _, outputErr := decodeOutputs(v, message.Outputs)
		for _, err := range []error{inputErr, outputErr} {
			require.True(t, err == nil || infer.AsError(err).Code != infer.Internal, err)
		}
		for _, input := range inputs {
			require.NoError(t, input.Validate())
		}
	})
}
