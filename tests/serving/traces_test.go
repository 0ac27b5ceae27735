package serving

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// spanSink is an OTLP/HTTP endpoint.
type spanSink struct {
	t     *testing.T
	mu    sync.Mutex
	spans map[string]*otlp.Span
}

func (s *spanSink) ServeHTTP(_ http.ResponseWriter, r *http.Request) {
	var export collector.ExportTraceServiceRequest
	body, err := io.ReadAll(r.Body)
	if err != nil { // The process was killed at the end of the test.
		return
	}
	assert.NoError(s.t, proto.Unmarshal(body, &export))
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, resource := range export.GetResourceSpans() {
		for _, scope := range resource.GetScopeSpans() {
			for _, span := range scope.GetSpans() {
				s.spans[string(span.GetSpanId())] = span
			}
		}
	}
}

// paths gives each span of a trace after its ancestors, as in "call a > run a".
func (s *spanSink) paths(traceID string) (paths []string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, span := range s.spans {
		if hex.EncodeToString(span.GetTraceId()) != traceID {
			continue
		}
		var names []string
		for ; span != nil; span = s.spans[string(span.GetParentSpanId())] {
			names = slices.Insert(names, 0, strings.TrimSpace(span.GetName()+" "+span.GetStatus().GetMessage()))
		}
		paths = append(paths, strings.Join(names, " > "))
	}
	return paths
}

func TestTracesFollowARequestThroughQueuesAndSteps(t *testing.T) {
	t.Parallel()
	sink := &spanSink{t: t, spans: map[string]*otlp.Span{}}
	endpoint := httptest.NewServer(sink)
	t.Cleanup(endpoint.Close)
	dir := t.TempDir()
	fixture.AddProbe(t, dir, "probe")
	fixture.AddChain(t, dir, "chain", "probe")
	mesh.Write(t, dir, map[string]string{
		"caller/model.yaml": "inputs: [{name: x, datatype: FP32, shape: [-1, 1]}]\noutputs: [{name: y, datatype: FP32, shape: [-1, 1]}]",
		"caller/model.py": "class Model:\n  def load(self, context): self.probe = context.model('probe')\n" +
			"  def predict(self, inputs): self.probe.predict(**inputs); return {'y': inputs['x']}",
	})
	m := mesh.New(t)
	m.Push(dir)
	start := func(args ...string) *mesh.Process {
		return m.Start(append([]string{"OTEL_EXPORTER_OTLP_ENDPOINT=" + endpoint.URL, "OTEL_BSP_SCHEDULE_DELAY=50"}, args...)...)
	}
	m.HTTP = start("gateway", "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0").Await(`HTTP +(\S+)\n`)
	start("ensemble")
	start("model")

	requireTrace := func(digit, route string, x int, want ...string) mesh.Answer {
		id := strings.Repeat(digit, 32)
		answer := m.Post("/api/models/"+route, fixture.RowOf(x), "traceparent", "00-"+id+"-00f067aa0ba902b7-01")
		mesh.Until(t, "the trace is whole", func() bool { return len(sink.paths(id)) >= len(want) })
		require.ElementsMatch(t, want, sink.paths(id))
		return answer
	}
	requireTrace("1", "chain/predict", 1,
		"call chain", "call chain > queue chain", "call chain > run chain", "call chain > run chain > call probe",
		"call chain > run chain > call probe > queue probe", "call chain > run chain > call probe > run probe")
	requireTrace("4", "caller/predict", 1,
		"call caller", "call caller > queue caller", "call caller > run caller", "call caller > run caller > call probe",
		"call caller > run caller > call probe > queue probe", "call caller > run caller > call probe > run probe")
	requireTrace("2", "probe/predict", -1,
		"call probe invalid_input", "call probe invalid_input > queue probe", "call probe invalid_input > run probe invalid_input")
	submitted := requireTrace("3", "chain/tasks", 1,
		"submit chain", "submit chain > queue chain", "submit chain > run chain", "submit chain > run chain > submit probe",
		"submit chain > run chain > submit probe > queue probe", "submit chain > run chain > submit probe > run probe")
	fixture.TaskEnds(t, m, mesh.Decode[task.Status](t, submitted).ID, task.Succeeded, 1)
}
