package grpcapi

import (
	"context"
	"path"
	"strconv"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1alpha"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/tap"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/control/auth"
)

// methodRole is the least role for a call, as for its twin over HTTP. It is empty for one that is not served.
func methodRole(method string) auth.Role {
	switch method {
	case inference.GRPCInferenceService_ServerLive_FullMethodName, inference.GRPCInferenceService_ServerReady_FullMethodName,
		grpc_health_v1.Health_Check_FullMethodName, grpc_health_v1.Health_List_FullMethodName, grpc_health_v1.Health_Watch_FullMethodName:
		return auth.Anyone
	case inference.GRPCInferenceService_ServerMetadata_FullMethodName, inference.GRPCInferenceService_RepositoryIndex_FullMethodName,
		inference.GRPCInferenceService_ModelReady_FullMethodName, inference.GRPCInferenceService_ModelMetadata_FullMethodName,
		inference.GRPCInferenceService_ModelConfig_FullMethodName, inference.GRPCInferenceService_ModelInfer_FullMethodName,
		inference.GRPCInferenceService_ModelStreamInfer_FullMethodName,
		inference.GRPCInferenceService_SystemSharedMemoryRegister_FullMethodName, inference.GRPCInferenceService_SystemSharedMemoryUnregister_FullMethodName,
		inference.GRPCInferenceService_SystemSharedMemoryStatus_FullMethodName,
		inference.GRPCInferenceService_CudaSharedMemoryStatus_FullMethodName, inference.GRPCInferenceService_CudaSharedMemoryUnregister_FullMethodName,
		grpc_reflection_v1.ServerReflection_ServerReflectionInfo_FullMethodName,
		grpc_reflection_v1alpha.ServerReflection_ServerReflectionInfo_FullMethodName:
		return auth.Client
	case inference.GRPCInferenceService_ModelStatistics_FullMethodName,
		inference.GRPCInferenceService_RepositoryModelLoad_FullMethodName, inference.GRPCInferenceService_RepositoryModelUnload_FullMethodName:
		return auth.Operator
	default:
		return ""
	}
}

func accessOptions(options Options) (access []grpc.ServerOption) {
	if options.TLS != nil {
		access = append(access, grpc.Creds(credentials.NewTLS(options.TLS)))
	}
	if options.Keys != nil {
		// An interceptor would see a call only after its whole message had been read.
		access = append(access, grpc.InTapHandle(func(ctx context.Context, call *tap.Info) (context.Context, error) {
			key, err := authorize(options.Keys, call)
			return auth.NewContext(ctx, key), asStatus(ctx, err)
		}))
	}
	return access
}

// authorize gives no key for a call that needs none.
func authorize(keys *auth.Keyring, call *tap.Info) (*auth.Key, error) {
	role := methodRole(call.FullMethodName)
	if role == auth.Anyone {
		return nil, nil
	}
	var authorization string
	if values := call.Header.Get("authorization"); len(values) > 0 {
		authorization = values[0]
	}
	key, err := keys.Authenticate(authorization)
	if err != nil {
		return nil, err
	}
	return key, key.Permit(role, path.Base(call.FullMethodName))
}

// screen leaves gRPC's own statuses as they are, since they are about the caller's messages.
func (s *Server) screen(ctx context.Context, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	return auth.FromContext(ctx).Screen(err, s.log)
}

// spend counts a unary call against its key's rate.
func (s *Server) spend(ctx context.Context) error {
	key := auth.FromContext(ctx)
	if key == nil {
		return nil
	}
	retryAfter, err := key.Spend()
	if err != nil {
		_ = grpc.SetTrailer(ctx, metadata.Pairs("retry-after", strconv.Itoa(retryAfter))) // It fails only when the call has ended.
	}
	return err
}

// spendOnStream counts one request of a stream, whose key may have been revoked or changed since it began. The context has the key as it is now.
func (s *Server) spendOnStream(ctx context.Context) (context.Context, error) {
	if s.keys == nil {
		return ctx, nil
	}
	key, err := s.keys.Renew(auth.FromContext(ctx))
	if err == nil {
		_, err = key.Spend()
	}
	return auth.NewContext(ctx, key), err
}
