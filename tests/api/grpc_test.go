package api

import (
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection/grpc_reflection_v1"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/jetinfer/jetinfer/services/gateway"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

const grpcService = "inference.GRPCInferenceService"

// grpcModels has a model of each kind, and the ensemble "twice".
func grpcModels(t *testing.T) fixture.FlowModels {
	f := fixture.NewFlowModels(t)
	f.AddStream(t, "counter", "")
	f.AddSum(t, "same", 1, "instances: 2")
	f.AddSum(t, "total", 1, "sequence: true")
	files := map[string]string{
		"echo/model.onnx":   mesh.Read(t, "shared/runtime/onnx/testdata/echo.onnx"),
		"broken/model.onnx": mesh.Read(t, "shared/runtime/onnx/testdata/unknown_op.onnx"),
		"twice/model.yaml": `
runtime: ensemble
inputs: [{name: x, datatype: FP32, shape: [-1, 4]}]
steps: {a: {model: noop, version: 1, inputs: {x: x}}, b: {model: double, inputs: {x: a.y}}}
outputs: [{name: y, from: b.y}]`,
	}
	for _, name := range []string{"double", "noop", "centre", "lookup"} {
		files[name+"/model.onnx"] = mesh.Read(t, "tests/testdata/models/"+name+"/model.onnx")
	}
	mesh.Write(t, f.Dir, files)
	return f
}

func TestTritonclientOverGRPC(t *testing.T) {
	t.Parallel()
	f := grpcModels(t)
	mesh.Write(t, f.Dir, map[string]string{"lookup/model.yaml": "ordered: true\n"}) // Its requests then pass through the queue, to be read below.
	// The drain's timeout is longer than any wait here, so an idle stream that held it up would fail the test.
	m := mesh.Up(t, f.Dir, "--max-request-size", "8MiB", "--drain-timeout", "1h")
	mesh.Write(t, f.Control, map[string]string{"pid": strconv.Itoa(m.Broker.PID())})
	conn := m.Connect()
	queued, err := conn.SubscribeSync(wire.LiveSubject("lookup", 1))
	require.NoError(t, err)
	require.NoError(t, conn.Flush())

	pyclient.Run(t, mesh.Path("tests/testdata/grpc/checks.py"), m.GRPC, strings.TrimPrefix(m.HTTP, "http://"), f.Control,
		"metadata", "config", "index", "statistics", "datatypes", "infer", "refusals", "deadlines", "asyncio",
		"stream_order", "sequences", "streaming_model", "stream_bounds", "drain")
	require.Zero(t, m.Broker.Wait())

	traced, err := queued.NextMsg(mesh.Patience)
	require.NoError(t, err)
	require.Contains(t, string(traced.Data), "0af7651916cd43dd8448eb211c80319c")
	require.Contains(t, string(traced.Data), "mine=1")
}

func dialGRPC(t *testing.T, address string) *grpc.ClientConn {
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy())
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestGRPCHealthFollowsTheBrokerAndTheDrain(t *testing.T) {
	t.Parallel()
	m := fixture.VacantBroker(t)
	address := strings.TrimPrefix(fixture.VacantBroker(t).NATS, "nats://")
	p := m.Start("gateway", "--http", "127.0.0.1:0", "--grpc", address, "--drain-timeout", "1h")
	p.Await(`waiting for the broker`)
	conn := dialGRPC(t, address)
	health := grpc_health_v1.NewHealthClient(conn)
	watch, err := health.Watch(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: grpcService})
	require.NoError(t, err)
	requireNext := func(want string) {
		t.Helper()
		response, err := watch.Recv()
		require.NoError(t, err)
		require.Equal(t, want, response.Status.String())
	}
	requireNext("NOT_SERVING")
	require.NoError(t, conn.Invoke(t.Context(), "/"+grpcService+"/ServerLive", &emptypb.Empty{}, &emptypb.Empty{}))
	require.ErrorContains(t, conn.Invoke(t.Context(), "/"+grpcService+"/ModelInfer", &emptypb.Empty{}, &emptypb.Empty{}), "waiting for the broker")

	m.Restart()
	requireNext("SERVING")
	checked, err := health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{})
	require.NoError(t, err)
	require.Equal(t, "SERVING", checked.Status.String())
	_, err = health.Check(t.Context(), &grpc_health_v1.HealthCheckRequest{Service: "other"})
	require.Equal(t, codes.NotFound, status.Code(err))

	reflection, err := grpc_reflection_v1.NewServerReflectionClient(conn).ServerReflectionInfo(t.Context())
	require.NoError(t, err)
	require.NoError(t, reflection.Send(&grpc_reflection_v1.ServerReflectionRequest{
		MessageRequest: &grpc_reflection_v1.ServerReflectionRequest_FileContainingSymbol{FileContainingSymbol: grpcService},
	}))
	described, err := reflection.Recv()
	require.NoError(t, err)
	require.Contains(t, described.String(), "ModelStreamInfer")

	p.Stop() // Both streams are still open.
	requireNext("NOT_SERVING")
}

func TestGRPCAddress(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	// If this fails, something else has the default port, which does as well.
	if holder, err := net.Listen("tcp", gateway.DefaultGRPC); err == nil {
		defer holder.Close()
	}
	m.Start("JETINFER_GRPC=", "gateway", "--http", "127.0.0.1:0").Await(`(?s)goes without gRPC.*HTTP +http`)

	m.Gateway("--grpc", "off")
	require.Empty(t, m.GRPC)
	m.Gateway()
	for address, want := range map[string]string{
		m.GRPC: "choose another address with --grpc", "0.0.0.0:0": "pass --insecure", "8001": "use host:port",
	} {
		output, exitCode := m.Run("gateway", "--http", "127.0.0.1:0", "--grpc", address)
		require.Equal(t, 1, exitCode, output)
		require.Contains(t, output, want)
	}
}
