package grpcapi

import (
	"context"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// repository returns the mesh, which is the only repository.
func (s *Server) repository(name string) (*joined, error) {
	if name != "" {
		return nil, infer.Errorf(infer.NotFound, "there is no repository %.200q; a mesh has one, with no name", name)
	}
	return s.joined()
}

// changeable is repository for a load or an unload.
func (s *Server) changeable(name string) (*joined, error) {
	if s.locked {
		return nil, inventory.ErrLocked
	}
	return s.repository(name)
}

// RepositoryModelLoad returns once the model is ready.
func (s *Server) RepositoryModelLoad(ctx context.Context, request *inference.RepositoryModelLoadRequest) (*inference.RepositoryModelLoadResponse, error) {
	mesh, err := s.changeable(request.RepositoryName)
	if err == nil {
		err = mesh.inventory.Load(ctx, request.ModelName, repositoryParameters(request.Parameters), s.stopping)
	}
	return &inference.RepositoryModelLoadResponse{}, err
}

// RepositoryModelUnload returns once new calls are refused.
func (s *Server) RepositoryModelUnload(ctx context.Context, request *inference.RepositoryModelUnloadRequest) (*inference.RepositoryModelUnloadResponse, error) {
	mesh, err := s.changeable(request.RepositoryName)
	if err == nil {
		err = mesh.inventory.Unload(ctx, request.ModelName, repositoryParameters(request.Parameters))
	}
	return &inference.RepositoryModelUnloadResponse{}, err
}

// repositoryParameters unwraps only booleans, since no parameter that is taken has another type.
func repositoryParameters(given map[string]*inference.ModelRepositoryParameter) map[string]any {
	values := make(map[string]any, len(given))
	for name, parameter := range given {
		values[name] = parameter
		if choice, ok := parameter.GetParameterChoice().(*inference.ModelRepositoryParameter_BoolParam); ok {
			values[name] = choice.BoolParam
		}
	}
	return values
}
