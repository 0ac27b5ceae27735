package tests

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const flowOutputs = "outputs: [{name: n, datatype: INT64, shape: [-1]}, {name: replica, datatype: INT64, shape: [1]}"

// flowModels is a folder of the models in testdata/flow, and the folder that steers them.
type flowModels struct{ dir, control string }

func newFlowModels(t *testing.T) flowModels { return flowModels{t.TempDir(), t.TempDir()} }

func (f flowModels) addStream(t *testing.T, name, keys string) {
	mesh.Write(t, filepath.Join(f.dir, name), map[string]string{
		"model.py": mesh.Read(t, "tests/testdata/flow/stream.py"),
		"model.yaml": fmt.Sprintf("inputs: [{name: count, datatype: INT64, shape: [1]}]\n%s, {name: pad, datatype: INT64, shape: [-1]}]\n"+
			"streaming: true\nparameters: {control: %q}\n%s", flowOutputs, f.control, keys),
	})
}

// addSum makes a model that keeps a total if keys give it sequences.
func (f flowModels) addSum(t *testing.T, name string, factor int, keys string) {
	class := "Plain"
	if strings.Contains(keys, "sequence:") {
		class = "Stateful"
	}
	mesh.Write(t, filepath.Join(f.dir, name), map[string]string{
		"model.py": mesh.Read(t, "tests/testdata/flow/sum.py") + "\nModel = " + class + "\n",
		"model.yaml": fmt.Sprintf("inputs: [{name: x, datatype: INT64, shape: [-1]}]\n%s]\nparameters: {control: %q, factor: %d}\n%s",
			flowOutputs, f.control, factor, keys),
	})
}

func (f flowModels) addEnsemble(t *testing.T, name, input, steps, outputs string) {
	mesh.Write(t, filepath.Join(f.dir, name), map[string]string{"model.yaml": fmt.Sprintf(
		"runtime: ensemble\ninputs: [{name: %s, datatype: INT64, shape: [1]}]\nsteps: {%s}\noutputs: [%s]\n", input, steps, outputs)})
}

// records gives what the models have recorded under a name.
func (f flowModels) records(name string) []string {
	content, _ := os.ReadFile(filepath.Join(f.control, name)) // It is missing before the first.
	return strings.Fields(string(content))
}

func (f flowModels) awaitRecords(t *testing.T, name string, n int) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("%s has %d records", name, n), func() bool { return len(f.records(name)) >= n })
}

func (f flowModels) awaitClosed(t *testing.T, name string) {
	t.Helper()
	mesh.Until(t, "the generator is closed", func() bool {
		_, err := os.Stat(filepath.Join(f.control, name+".closed"))
		return err == nil
	})
}

func (f flowModels) release(t *testing.T, name string) {
	mesh.Write(t, f.control, map[string]string{name + ".go": ""})
}

// flowReplicas starts replicas of models, and gives them by process id once all serve.
func flowReplicas(m *mesh.Mesh, count int, models ...string) map[int]*mesh.Process {
	replicas := map[int]*mesh.Process{}
	for range count {
		p := m.Start(append([]string{"model"}, models...)...)
		replicas[p.PID()] = p
	}
	for _, p := range replicas {
		p.AwaitNth(len(models), `msg=serving`)
	}
	return replicas
}

// flowReply is an answer, a response of a stream, or its end.
type flowReply struct {
	Outputs     flowTensors
	Error, Code string
	end         bool
}

type flowTensors struct{ N, Replica, Pad, Once []int }

func (r flowReply) String() string {
	switch {
	case r.Code != "":
		return r.Code
	case r.end:
		return "end"
	}
	return strings.Trim(fmt.Sprint(r.Outputs.N), "[]")
}

func flowDecode(t *testing.T, body string) (reply flowReply) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(body), &reply), body)
	return reply
}

// flowReader gives the next reply.
type flowReader func() flowReply

// rest reads up to the end or the error.
func (next flowReader) rest() string {
	var seen []string
	for {
		reply := next()
		if seen = append(seen, reply.String()); reply.end || reply.Code != "" {
			return strings.Join(seen, " ")
		}
	}
}

// flowParameters joins pairs of name and value to JSON.
func flowParameters(pairs ...any) string {
	values := map[any]any{}
	for i := 0; i < len(pairs); i += 2 {
		values[pairs[i]] = pairs[i+1]
	}
	var members []string
	for name, value := range values {
		members = append(members, fmt.Sprintf("%q: %#v", name, value))
	}
	return "{" + strings.Join(members, ", ") + "}"
}

func flowQuery(pairs ...any) string {
	var query strings.Builder
	for i := 0; i < len(pairs); i += 2 {
		fmt.Fprintf(&query, "param.%v=%v&", pairs[i], pairs[i+1])
	}
	return "?" + query.String()
}

// flowEvents reads server-sent events, and requires that nothing follows the last.
func flowEvents(t *testing.T, url, body string) (next flowReader, leave func()) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, url, strings.NewReader(body))
	require.NoError(t, err)
	flat := strings.Contains(url, "generate_stream")
	if !flat {
		request.Header.Set("Accept", "text/event-stream")
	}
	response, err := (&http.Client{Timeout: mesh.Patience}).Do(request)
	require.NoError(t, err)
	leave = func() { _ = response.Body.Close() }
	t.Cleanup(leave)
	lines := bufio.NewReader(response.Body)
	if response.StatusCode != http.StatusOK {
		refusal, _ := io.ReadAll(lines)
		require.FailNow(t, "no stream", "%s", refusal)
	}
	require.Contains(t, response.Header.Get("Content-Type"), "text/event-stream")
	return func() (reply flowReply) {
		fields := map[string]string{}
		for {
			line, err := lines.ReadString('\n')
			require.NoError(t, err)
			if line == "\n" {
				break
			}
			name, value, _ := strings.Cut(strings.TrimSpace(line), ": ")
			fields[name] = value
		}
		switch reply.end = fields["event"] == "end"; {
		case reply.end && flat:
			require.NotContains(t, fields, "data")
		case reply.end:
			require.Equal(t, "{}", fields["data"])
		case flat:
			var object struct {
				N    *int
				Code string
			}
			require.NoError(t, json.Unmarshal([]byte(fields["data"]), &object), fields["data"])
			require.NotContains(t, fields, "event")
			if reply.Code = object.Code; object.N != nil {
				reply.Outputs.N = []int{*object.N}
			}
		default:
			reply = flowDecode(t, fields["data"])
			require.Equal(t, reply.Code != "", fields["event"] == "error")
		}
		if reply.end || reply.Code != "" {
			_, err := lines.ReadByte()
			require.ErrorIs(t, err, io.EOF)
		}
		return reply
	}, leave
}

// flowInbox is one NATS caller, which need not wait for its answers.
type flowInbox struct {
	t      *testing.T
	conn   *nats.Conn
	prefix string
	sub    *nats.Subscription
	sent   int
}

func newFlowInbox(t *testing.T, m *mesh.Mesh) *flowInbox {
	in := &flowInbox{t: t, conn: m.Connect(), prefix: nats.NewInbox() + "."}
	var err error
	in.sub, err = in.conn.SubscribeSync(in.prefix + "*")
	require.NoError(t, err)
	return in
}

// send numbers its reply subjects from 0. headers are pairs of name and value.
func (in *flowInbox) send(model, body, parameters string, headers ...string) {
	msg := &nats.Msg{Subject: wire.InferPrefix + model, Reply: in.prefix + strconv.Itoa(in.sent), Data: []byte(body), Header: nats.Header{}}
	msg.Header.Set("Jetinfer-Parameters", parameters)
	for i := 0; i < len(headers); i += 2 {
		msg.Header.Set(headers[i], headers[i+1])
	}
	in.sent++
	require.NoError(in.t, in.conn.PublishMsg(msg))
}

func (in *flowInbox) message() *nats.Msg {
	in.t.Helper()
	msg, err := in.sub.NextMsg(mesh.Patience)
	require.NoError(in.t, err)
	return msg
}

// answer gives the next answer, and the number of its request.
func (in *flowInbox) answer() (number int, reply flowReply) {
	in.t.Helper()
	msg := in.message()
	number, err := strconv.Atoi(strings.TrimPrefix(msg.Subject, in.prefix))
	require.NoError(in.t, err)
	return number, flowDecode(in.t, string(msg.Data))
}

// stream reads one stream, and acknowledges each response.
func (in *flowInbox) stream() flowReader {
	frames := 0
	return func() flowReply {
		msg := in.message()
		for msg.Header.Get("Jetinfer-Waiting") != "" {
			msg = in.message()
		}
		if msg.Header.Get("Jetinfer-Final") != "true" {
			require.Equal(in.t, strconv.Itoa(frames), msg.Header.Get("Jetinfer-Frame"))
			require.NoError(in.t, msg.Respond(nil))
			frames++
		} else if msg.Header.Get(micro.ErrorCodeHeader) == "" {
			require.Empty(in.t, msg.Data)
			return flowReply{end: true}
		}
		return flowDecode(in.t, string(msg.Data))
	}
}

// flowAwaitOrder waits until one door admits all NATS callers of each model.
func flowAwaitOrder(t *testing.T, conn *nats.Conn, models ...string) {
	t.Helper()
	for _, model := range models {
		mesh.Until(t, "a door keeps the order of "+model, func() bool {
			_, err := conn.Request(wire.OrderSubject(model), nil, wire.KeepAlive)
			return err == nil
		})
	}
}

// flowCount spells the numbers from first up to, and without, end.
func flowCount(first, end int) string {
	var text strings.Builder
	for n := first; n < end; n++ {
		fmt.Fprint(&text, n, " ")
	}
	return text.String()
}
