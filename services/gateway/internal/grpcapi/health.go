package grpcapi

import (
	"context"
	"time"

	"google.golang.org/grpc/health/grpc_health_v1"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const watchInterval = 250 * time.Millisecond

// health is gRPC's standard health service. It says what ServerReady does.
type health struct {
	grpc_health_v1.UnimplementedHealthServer
	server *Server
}

func (h health) status(service string) *grpc_health_v1.HealthCheckResponse {
	status := grpc_health_v1.HealthCheckResponse_NOT_SERVING
	if service != "" && service != inference.GRPCInferenceService_ServiceDesc.ServiceName {
		status = grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN
	} else if h.server.ready() {
		status = grpc_health_v1.HealthCheckResponse_SERVING
	}
	return &grpc_health_v1.HealthCheckResponse{Status: status}
}

func (h health) Check(_ context.Context, request *grpc_health_v1.HealthCheckRequest) (*grpc_health_v1.HealthCheckResponse, error) {
	response := h.status(request.Service)
	if response.Status == grpc_health_v1.HealthCheckResponse_SERVICE_UNKNOWN {
		return nil, infer.Errorf(infer.NotFound, "there is no service %.200q; ModelReady asks about a model", request.Service)
	}
	return response, nil
}

func (h health) List(context.Context, *grpc_health_v1.HealthListRequest) (*grpc_health_v1.HealthListResponse, error) {
	status := h.status("")
	return &grpc_health_v1.HealthListResponse{Statuses: map[string]*grpc_health_v1.HealthCheckResponse{
		"": status, inference.GRPCInferenceService_ServiceDesc.ServiceName: status,
	}}, nil
}

// Watch ends when the server drains, after it has said so.
func (h health) Watch(request *grpc_health_v1.HealthCheckRequest, stream grpc_health_v1.Health_WatchServer) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	var last *grpc_health_v1.HealthCheckResponse
	for stopping := false; ; {
		if current := h.status(request.Service); current.Status != last.GetStatus() {
			if err := stream.Send(current); err != nil {
				return err
			}
			last = current
		}
		if stopping {
			return errStopping
		}
		select {
		case <-ticker.C:
		case <-h.server.stopping:
			stopping = true
		case <-stream.Context().Done():
			return stream.Context().Err()
		}
	}
}
