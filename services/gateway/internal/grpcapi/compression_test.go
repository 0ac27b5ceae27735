package grpcapi

import (
	"bytes"
	"io"
	"log/slog"
	"net"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/status"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
)

func TestOnlyAFewMessagesInflateAtOnce(t *testing.T) {
	gzip, deflate := encoding.GetCompressor("gzip").(compressor), encoding.GetCompressor("deflate").(compressor)
	require.Equal(t, gzip.permits, deflate.permits)
	var packed bytes.Buffer
	writer, err := gzip.Compress(&packed)
	require.NoError(t, err)
	require.NoError(t, writer.Close())

	synctest.Test(t, func(t *testing.T) {
		gzip.permits = make(chan struct{}, cap(gzip.permits)) // Only a wait for one of the bubble's own channels counts as blocked.
		begun := make(chan io.Reader, maxInflating+1)
		for range cap(begun) {
			go func() {
				inflating, _ := gzip.Decompress(bytes.NewReader(packed.Bytes()))
				begun <- inflating
			}()
		}
		synctest.Wait()
		require.Len(t, begun, maxInflating)
		require.NoError(t, (<-begun).(io.Closer).Close())
		synctest.Wait()
		require.Len(t, begun, maxInflating)
	})
}

// It is grpc-go that returns a permit. If it did not, compressed calls would soon wait for ever.
func TestEveryMessageEndsItsTurn(t *testing.T) {
	const limit = 1 << 10
	server := NewServer(Options{MaxRequestSize: limit, Log: slog.New(slog.DiscardHandler)})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	go server.Serve(listener) //nolint:errcheck // The calls would fail.
	defer server.Close()
	conn, err := grpc.NewClient(listener.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(t, err)
	defer conn.Close()

	for _, name := range []string{"gzip", "deflate"} {
		registered := encoding.GetCompressor(name).(compressor)
		for size, want := range map[int]codes.Code{limit / 2: codes.Unavailable, 2 * limit: codes.ResourceExhausted} {
			request := &inference.ModelInferRequest{ModelName: strings.Repeat("a", size)}
			_, err := inference.NewGRPCInferenceServiceClient(conn).ModelInfer(t.Context(), request, grpc.UseCompressor(name))
			require.Equal(t, want, status.Code(err), err)
			require.Empty(t, registered.permits)
		}
		_, err := registered.Decompress(strings.NewReader("not compressed"))
		require.Error(t, err)
		require.Empty(t, registered.permits)
	}
}
