package grpcapi

import (
	"context"
	"net/http"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// codeKey names the stable code of a failure, in a call's trailer and in the parameters of a stream's message.
	codeKey = "jetinfer-code"
	// maxStatusText keeps a status within the 8 KiB of metadata that clients take, even if every byte is escaped to three.
	maxStatusText = 2400
)

// asStatus is the one place where errors become gRPC statuses.
func asStatus(ctx context.Context, err error) error {
	if _, isStatus := status.FromError(err); isStatus {
		return err
	}
	failure := infer.AsError(err)
	_ = grpc.SetTrailer(ctx, metadata.Pairs(codeKey, string(failure.Code))) // It fails only when the call has ended.
	text := failure.Message
	if len(text) > maxStatusText {
		text = text[:maxStatusText/2] + " ... " + text[len(text)-maxStatusText/2:]
	}
	return status.Error(statusCode(failure.Code), strings.ToValidUTF8(text, ""))
}

// statusCode follows the HTTP status, so that the APIs agree on every code.
func statusCode(code infer.Code) codes.Code {
	switch code {
	case infer.Cancelled, infer.ModelCancelled:
		return codes.Canceled
	case infer.AlreadyExists:
		return codes.AlreadyExists
	case infer.ModelUnknownError:
		return codes.Unknown
	}
	switch code.Status() {
	case http.StatusBadRequest:
		return codes.InvalidArgument
	case http.StatusUnauthorized:
		return codes.Unauthenticated
	case http.StatusForbidden:
		return codes.PermissionDenied
	case http.StatusNotFound:
		return codes.NotFound
	case http.StatusConflict:
		return codes.FailedPrecondition
	case http.StatusRequestEntityTooLarge, http.StatusTooManyRequests:
		return codes.ResourceExhausted
	case http.StatusMethodNotAllowed, http.StatusNotImplemented:
		return codes.Unimplemented
	case http.StatusServiceUnavailable:
		return codes.Unavailable
	case http.StatusGatewayTimeout:
		return codes.DeadlineExceeded
	default:
		return codes.Internal
	}
}
