package api

import (
	"bufio"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/encoding/gzip"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/types/known/emptypb"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// announce sends the headers of a request and none of its body, which a refusal must not wait for.
func (b badInput) announce(t *testing.T, route string, size int) mesh.Answer {
	host := strings.TrimPrefix(b.HTTP, "http://")
	conn, err := net.Dial("tcp", host)
	require.NoError(t, err)
	defer conn.Close()
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: %s\r\nContent-Length: %d\r\n\r\n", route, host, size)
	require.NoError(t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	require.NoError(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	require.NoError(t, err)
	return mesh.Answer{Status: response.StatusCode, Body: string(body)}
}

func grpcCompressed() grpc.CallOption { return grpc.UseCompressor(gzip.Name) }

// requireRefusedOverGRPC writes the ModelInferRequest by its field numbers, since the gateway's types are its own.
func (b badInput) requireRefusedOverGRPC(t *testing.T, c badTensor, options ...grpc.CallOption) {
	t.Helper()
	field := func(number protowire.Number, content []byte) []byte {
		return protowire.AppendBytes(protowire.AppendTag(nil, number, protowire.BytesType), content)
	}
	var shape []byte
	for _, dim := range c.Shape {
		shape = protowire.AppendVarint(shape, uint64(dim))
	}
	input := slices.Concat(field(1, []byte(c.Name)), field(2, []byte(c.Datatype.String())), field(3, shape))
	var request emptypb.Empty
	request.ProtoReflect().SetUnknown(slices.Concat(field(1, []byte(c.model)), field(5, input), field(7, c.Data)))

	conn := dialGRPC(t, b.GRPC)
	defer conn.Close()
	err := conn.Invoke(t.Context(), "/"+grpcService+"/ModelInfer", &request, &emptypb.Empty{}, options...)
	require.ErrorContains(t, err, c.text)
	require.Equal(t, map[infer.Code]codes.Code{infer.InvalidInput: codes.InvalidArgument, infer.TooLarge: codes.ResourceExhausted}[c.code], status.Code(err))
}

// requireRefusedOverNATS calls the model, submits a task, and enqueues one.
func (b badInput) requireRefusedOverNATS(t *testing.T, r badRequest) {
	t.Helper()
	if int64(len(r.body)) > b.js.Conn().MaxPayload() {
		name := rand.Text()
		_, err := b.payloads(t).PutString(t.Context(), name, r.body)
		require.NoError(t, err)
		r.body, r.headers = "", append(r.headers, wire.HeaderObject, name)
	}
	mesh.RequireError(t, fixture.AskNATS(b.js.Conn(), r.model, r.body, r.headers...), r.code.Status(), string(r.code), r.text)

	header := nats.Header{}
	for pair := range slices.Chunk(r.headers, 2) {
		header.Set(pair[0], pair[1])
	}
	submitted := fixture.TaskRequest(t, b.js.Conn(), wire.SubmitPrefix+r.model, r.body, header).Status
	if submitted.ID != "" {
		submitted = fixture.TaskFinal(t, b.Mesh, submitted.ID)
	}
	require.Equal(t, r.code, submitted.Code, submitted.Error)
	require.Contains(t, submitted.Error, r.text)
	requireBadTask(t, b.enqueue(t, r.model, r.body, header), r.code, r.text)
}

// enqueue publishes a message, and returns the announcement of its task.
func (b badInput) enqueue(t *testing.T, model, body string, header nats.Header) (ended task.Status) {
	t.Helper()
	key := rand.Text()
	header.Set(wire.HeaderKey, key)
	_, err := b.js.PublishMsg(t.Context(), &nats.Msg{Subject: wire.EnqueuePrefix + model, Data: []byte(body), Header: header})
	require.NoError(t, err)
	fixture.TaskAnnouncements(t, b.js, model, func(status task.Status) bool {
		ended = status
		return status.Key == key
	})
	fixture.AwaitStored(t, b.js, wire.IntakeName(model), 0)
	return ended
}

func (b badInput) payloads(t *testing.T) jetstream.ObjectStore {
	require.NoError(t, broker.CreateObjectStore(t.Context(), b.js, wire.CallerPayloadsBucket()))
	objects, err := b.js.ObjectStore(t.Context(), wire.PayloadsBucket)
	require.NoError(t, err)
	return objects
}

// A caller writes an object's description itself, so that may say anything.
func (b badInput) failsEnqueuedObjects(t *testing.T) {
	objects := b.payloads(t)
	for member, code := range map[string]infer.Code{
		`"size": 9223372036854775808`: infer.TooLarge, `"size": 1048576`: infer.InvalidInput, `"size": 1`: infer.InvalidInput,
		`"size": "one"`: infer.InvalidInput, `"digest": "SHA-256=AAAA"`: infer.InvalidInput, `"deleted": true`: infer.InvalidInput,
		`"nuid": "none"`: infer.InvalidInput, `"nuid": ""`: infer.InvalidInput, `"nuid": "a b..>."`: infer.InvalidInput,
	} {
		t.Run(member, func(t *testing.T) {
			name := rand.Text()
			info, err := objects.PutString(t.Context(), name, badInputSound)
			require.NoError(t, err)
			sound, err := json.Marshal(info)
			require.NoError(t, err)
			description := fmt.Appendf(nil, "%s, %s}", sound[:len(sound)-1], member)
			b.publish(t, "$O."+wire.PayloadsBucket+".M."+base64.URLEncoding.EncodeToString([]byte(name)), description)
			b.requireRefusedOverNATS(t, badRequest{model: "double", headers: []string{wire.HeaderObject, name}, code: code})
		})
	}
	b.requireServing(t)
}
