package grpcapi

import (
	"cmp"
	"context"
	"math"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// SystemSharedMemoryRegister adds a region for the caller.
func (s *Server) SystemSharedMemoryRegister(
	ctx context.Context, request *inference.SystemSharedMemoryRegisterRequest,
) (*inference.SystemSharedMemoryRegisterResponse, error) {
	registration := codec.Registration{Key: request.Key, Offset: request.Offset, Size: request.ByteSize}
	return &inference.SystemSharedMemoryRegisterResponse{}, s.regions.Register(auth.FromContext(ctx).Holder(), request.Name, registration)
}

// SystemSharedMemoryUnregister drops one of the caller's regions, or all.
func (s *Server) SystemSharedMemoryUnregister(
	ctx context.Context, request *inference.SystemSharedMemoryUnregisterRequest,
) (*inference.SystemSharedMemoryUnregisterResponse, error) {
	return &inference.SystemSharedMemoryUnregisterResponse{}, s.regions.Unregister(auth.FromContext(ctx).Holder(), request.Name)
}

// SystemSharedMemoryStatus describes one of the caller's regions, or all.
func (s *Server) SystemSharedMemoryStatus(
	ctx context.Context, request *inference.SystemSharedMemoryStatusRequest,
) (*inference.SystemSharedMemoryStatusResponse, error) {
	found, err := s.regions.Status(auth.FromContext(ctx).Holder(), request.Name)
	response := &inference.SystemSharedMemoryStatusResponse{Regions: map[string]*inference.SystemSharedMemoryStatusResponse_RegionStatus{}}
	for _, r := range found {
		response.Regions[r.Name] = &inference.SystemSharedMemoryStatusResponse_RegionStatus{Name: r.Name, Key: r.Key, Offset: r.Offset, ByteSize: r.Size}
	}
	return response, err
}

// CudaSharedMemoryUnregister has nothing to do. Triton's examples and perf_analyzer clear both kinds of region before they use either.
func (s *Server) CudaSharedMemoryUnregister(
	context.Context, *inference.CudaSharedMemoryUnregisterRequest,
) (*inference.CudaSharedMemoryUnregisterResponse, error) {
	return &inference.CudaSharedMemoryUnregisterResponse{}, s.regions.Check()
}

// CudaSharedMemoryStatus lists no regions.
func (s *Server) CudaSharedMemoryStatus(context.Context, *inference.CudaSharedMemoryStatusRequest) (*inference.CudaSharedMemoryStatusResponse, error) {
	return &inference.CudaSharedMemoryStatusResponse{}, s.regions.Check()
}

// spanOf reads a tensor's place in shared memory. It is zero if the tensor has none.
func spanOf(name string, given parameters) (codec.Span, error) {
	count := func(key string) (int64, error) {
		switch value := parameterValue(given[key]).(type) {
		case nil:
			return 0, nil
		case int64:
			return value, nil
		case uint64:
			return int64(min(value, math.MaxInt64)), nil
		default:
			return 0, invalid("tensor %.200q: %q must be an int64_param", name, key)
		}
	}
	offset, badOffset := count(codec.RegionOffsetKey)
	size, badSize := count(codec.RegionSizeKey)
	return codec.Span{Region: given[codec.RegionKey].GetStringParam(), Offset: offset, Size: size}, cmp.Or(badOffset, badSize)
}

// inputInRegion returns an input's data if that is in shared memory.
func inputInRegion(input *inference.ModelInferRequest_InferInputTensor, regions codec.Regions) (data []byte, placed bool, err error) {
	span, err := spanOf(input.Name, input.Parameters)
	if err != nil || span == (codec.Span{}) {
		return nil, false, err
	}
	if typedElements(input.Contents) > 0 {
		return nil, true, invalid("input %.200q has both contents and a place in shared memory; give one", input.Name)
	}
	data, err = span.ReadInput(input.Name, regions)
	return data, true, err
}

// placeOutputs notes in body the outputs that go to shared memory.
func placeOutputs(body *codec.Call, outputs []*inference.ModelInferRequest_InferRequestedOutputTensor, regions codec.Regions) error {
	for _, output := range outputs {
		span, err := spanOf(output.Name, output.Parameters)
		if err == nil && span != (codec.Span{}) {
			err = body.PlaceOutput(output.Name, span, regions)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
