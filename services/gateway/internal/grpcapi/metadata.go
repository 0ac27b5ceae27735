package grpcapi

import (
	"context"
	"strings"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// ServerLive needs no broker.
func (*Server) ServerLive(context.Context, *inference.ServerLiveRequest) (*inference.ServerLiveResponse, error) {
	return &inference.ServerLiveResponse{Live: true}, nil
}

// ServerReady says whether the gateway has the broker.
func (s *Server) ServerReady(context.Context, *inference.ServerReadyRequest) (*inference.ServerReadyResponse, error) {
	return &inference.ServerReadyResponse{Ready: s.ready()}, nil
}

// ServerMetadata names the release and the extensions.
func (s *Server) ServerMetadata(context.Context, *inference.ServerMetadataRequest) (*inference.ServerMetadataResponse, error) {
	return &inference.ServerMetadataResponse{Name: s.name, Version: wire.Release, Extensions: codec.Extensions(s.regions != nil)}, nil
}

// ModelReady is false for an unknown model, and no error, since clients poll it while a model is on its way.
func (s *Server) ModelReady(ctx context.Context, request *inference.ModelReadyRequest) (*inference.ModelReadyResponse, error) {
	mesh, err := s.joined()
	if err == nil {
		err = mesh.inventory.CheckReady(ctx, request.Name, request.Version)
	}
	if infer.HasCode(err, infer.InvalidInput) {
		return nil, err
	}
	return &inference.ModelReadyResponse{Ready: err == nil}, nil
}

// ModelMetadata gives the signature of the highest version that a call may reach.
func (s *Server) ModelMetadata(ctx context.Context, request *inference.ModelMetadataRequest) (*inference.ModelMetadataResponse, error) {
	mesh, err := s.joined()
	if err != nil {
		return nil, err
	}
	model, versions, err := mesh.inventory.Addressed(ctx, request.Name, request.Version)
	if err != nil {
		return nil, err
	}
	v := versions[len(versions)-1]
	return &inference.ModelMetadataResponse{
		Name: model.Name, Versions: model.VersionNames(), Platform: inventory.Platform(v), Inputs: describe(v.Inputs), Outputs: describe(v.Outputs),
	}, nil
}

func describe(infos []tensor.Info) []*inference.ModelMetadataResponse_TensorMetadata {
	described := make([]*inference.ModelMetadataResponse_TensorMetadata, len(infos))
	for i, info := range infos {
		described[i] = &inference.ModelMetadataResponse_TensorMetadata{Name: info.Name, Datatype: info.Datatype.String(), Shape: inventory.Dims(info.Shape)}
	}
	return described
}

// ModelConfig describes a version in Triton's terms.
func (s *Server) ModelConfig(ctx context.Context, request *inference.ModelConfigRequest) (*inference.ModelConfigResponse, error) {
	mesh, err := s.joined()
	if err != nil {
		return nil, err
	}
	config, err := mesh.inventory.Config(ctx, request.Name, request.Version)
	return &inference.ModelConfigResponse{Config: config}, err
}

// ModelStatistics counts for the whole mesh.
func (s *Server) ModelStatistics(ctx context.Context, request *inference.ModelStatisticsRequest) (*inference.ModelStatisticsResponse, error) {
	mesh, err := s.joined()
	if err != nil {
		return nil, err
	}
	return mesh.inventory.Statistics(ctx, request.Name, request.Version)
}

// RepositoryIndex lists the versions of all models.
func (s *Server) RepositoryIndex(ctx context.Context, request *inference.RepositoryIndexRequest) (*inference.RepositoryIndexResponse, error) {
	mesh, err := s.repository(request.RepositoryName)
	if err != nil {
		return nil, err
	}
	index := mesh.inventory.Index(ctx, request.Ready)
	for _, entry := range index {
		entry.Reason = strings.ToValidUTF8(entry.Reason, "")
	}
	return &inference.RepositoryIndexResponse{Models: index}, nil
}
