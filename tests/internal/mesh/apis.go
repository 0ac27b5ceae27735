package mesh

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nats.go/micro"
	"github.com/nats-io/nuid"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// InferMethod is the full name of gRPC's ModelInfer.
const InferMethod = "/inference.GRPCInferenceService/ModelInfer"

// API is a client of one of the three APIs, with connections of its own.
type API struct {
	// Call sends the bytes of x, which is one row of FP32, and returns those of the output y.
	Call  func(ctx context.Context, model string, x []byte) (y []byte, err error)
	Close func()
}

// APINames lists what Dial takes.
func APINames() []string { return []string{"HTTP", "gRPC", "NATS"} }

// Dial connects to an API. It may be called from any goroutine.
func (m *Mesh) Dial(name string) (API, error) {
	switch name {
	case "gRPC":
		conn, err := grpc.NewClient(m.GRPC, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithNoProxy(),
			grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)))
		return API{Close: func() { _ = conn.Close() }, Call: func(ctx context.Context, model string, x []byte) ([]byte, error) {
			return callGRPC(ctx, conn, model, x)
		}}, err
	case "NATS":
		conn, err := nats.Connect(m.NATS)
		return API{Close: conn.Close, Call: func(ctx context.Context, model string, x []byte) ([]byte, error) {
			return callNATS(ctx, conn, model, x)
		}}, err
	default:
		own := &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 1 << 14, DisableCompression: true}}
		return API{Close: own.CloseIdleConnections, Call: func(ctx context.Context, model string, x []byte) ([]byte, error) {
			return callHTTP(ctx, own, m.HTTP+"/v2/models/"+model+"/infer", x)
		}}, nil
	}
}

// API is Dial for as long as the test runs.
func (m *Mesh) API(name string) API {
	m.t.Helper()
	api, err := m.Dial(name)
	require.NoError(m.t, err)
	m.t.Cleanup(api.Close)
	return api
}

// BinaryBody is a /v2 body with x as one row of FP32, which asks for y in binary. jsonSize is for wire.HeaderJSONSize.
func BinaryBody(x []byte) (body []byte, jsonSize string) {
	body = fmt.Appendf(nil, `{"inputs":[{"name":"x","datatype":"FP32","shape":[1,%d],"parameters":{"binary_data_size":%d}}],`+
		`"outputs":[{"name":"y","parameters":{"binary_data":true}}]}`, len(x)/4, len(x))
	return append(body, x...), strconv.Itoa(len(body))
}

func binaryOutput(status int, jsonSize string, answer []byte) ([]byte, error) {
	size, err := strconv.Atoi(jsonSize)
	if status != http.StatusOK || err != nil || size > len(answer) || !json.Valid(answer[:size]) {
		return nil, fmt.Errorf("status %d: %.400s", status, answer)
	}
	return answer[size:], nil
}

func callHTTP(ctx context.Context, client *http.Client, url string, x []byte) ([]byte, error) {
	body, jsonSize := BinaryBody(x)
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set(wire.HeaderJSONSize, jsonSize)
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return nil, err
	}
	return binaryOutput(response.StatusCode, response.Header.Get(wire.HeaderJSONSize), answer)
}

// InferMessage is a ModelInferRequest like BinaryBody. It is written out, since the generated types are the gateway's own.
func InferMessage(model string, x []byte) *emptypb.Empty {
	field := func(to []byte, number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(to, number, protowire.BytesType), content)
	}
	input := field(field(field(nil, 1, []byte("x")), 2, []byte("FP32")), 3, protowire.AppendVarint([]byte{1}, uint64(len(x)/4)))
	message := &emptypb.Empty{}
	message.ProtoReflect().SetUnknown(field(field(field(field(nil, 1, []byte(model)), 5, input), 6, field(nil, 1, []byte("y"))), 7, x))
	return message
}

func callGRPC(ctx context.Context, conn *grpc.ClientConn, model string, x []byte) ([]byte, error) {
	const rawOutputContents = 6
	var response emptypb.Empty
	if err := conn.Invoke(ctx, InferMethod, InferMessage(model, x), &response); err != nil {
		return nil, err
	}
	for rest := []byte(response.ProtoReflect().GetUnknown()); len(rest) > 0; {
		number, _, length := protowire.ConsumeField(rest)
		if number == rawOutputContents {
			y, _ := protowire.ConsumeBytes(rest[1:])
			return y, nil
		}
		rest = rest[length:]
	}
	return nil, fmt.Errorf("the answer of %s has no output", model)
}

func callNATS(ctx context.Context, conn *nats.Conn, model string, x []byte) ([]byte, error) {
	request := nats.NewMsg(wire.InferPrefix + model)
	body, jsonSize := BinaryBody(x)
	request.Data = body
	request.Header.Set(wire.HeaderJSONSize, jsonSize)
	if deadline, ok := ctx.Deadline(); ok {
		request.Header.Set(wire.HeaderTimeout, max(time.Until(deadline), time.Microsecond).String())
	}
	reply, err := Exchange(ctx, conn, request)
	if err != nil {
		return nil, err
	}
	status := http.StatusOK
	if code := reply.Header.Get(micro.ErrorCodeHeader); code != "" {
		status, _ = strconv.Atoi(code)
	}
	return binaryOutput(status, reply.Header.Get(wire.HeaderJSONSize), reply.Data)
}

// Exchange is a NATS request whose bodies go through the public bucket if they must, and are deleted from it.
func Exchange(ctx context.Context, conn *nats.Conn, request *nats.Msg) (*nats.Msg, error) {
	bucket := func() (jetstream.ObjectStore, error) {
		js, err := jetstream.New(conn)
		if err != nil {
			return nil, err
		}
		return js.ObjectStore(ctx, wire.PayloadsBucket)
	}
	if int64(request.Size()) > conn.MaxPayload() {
		objects, err := bucket()
		if err != nil {
			return nil, err
		}
		name := nuid.Next()
		if _, err := objects.Put(ctx, jetstream.ObjectMeta{Name: name}, &pacedUpload{ctx: ctx, objects: objects, Reader: bytes.NewReader(request.Data)}); err != nil {
			return nil, err
		}
		defer objects.Delete(ctx, name) //nolint:errcheck // It expires.
		request.Data = nil
		request.Header.Set(wire.HeaderObject, name)
	}
	reply, err := conn.RequestMsgWithContext(ctx, request)
	if err != nil || !strings.HasPrefix(reply.Header.Get(wire.HeaderObject), "reply-") {
		return reply, err
	}
	objects, err := bucket()
	if err != nil {
		return nil, err
	}
	reply.Data, err = objects.GetBytes(ctx, reply.Header.Get(wire.HeaderObject))
	if err != nil {
		return nil, err
	}
	return reply, objects.Delete(ctx, reply.Header.Get(wire.HeaderObject))
}

// pacedUpload keeps the library, which does not wait for its chunks, within the stream's inbound queue.
type pacedUpload struct {
	*bytes.Reader
	ctx     context.Context
	objects jetstream.ObjectStore
	// before is what the bucket held at the start.
	before int64
}

func (p *pacedUpload) Read(into []byte) (int, error) {
	const step = 16 << 20
	for sent := p.Size() - int64(p.Len()); sent%step == 0; time.Sleep(5 * time.Millisecond) {
		status, err := p.objects.Status(p.ctx)
		if err != nil {
			return 0, err
		}
		if held := int64(status.Size()); sent == 0 || held < p.before {
			p.before = held
		} else if held-p.before >= sent-step {
			break
		}
		if sent == 0 {
			break
		}
	}
	return p.Reader.Read(into)
}
