// Package httpapi is the gateway's HTTP API.
package httpapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/prometheus/client_golang/prometheus"

	"github.com/jetinfer/jetinfer/services/gateway/internal/dashboard"
	"github.com/jetinfer/jetinfer/services/gateway/internal/metrics"
	"github.com/jetinfer/jetinfer/services/gateway/internal/regions"
	"github.com/jetinfer/jetinfer/services/gateway/internal/webhook"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const (
	// largeAnswer is more than a socket is sure to buffer, so writing it can block on the client.
	largeAnswer  = 16 << 10
	writeTimeout = 5 * time.Minute
)

// Options are the gateway's settings.
type Options struct {
	// Keys is nil for a gateway that asks for none.
	Keys *auth.Keyring
	// Broker is how the gateway reaches its broker, which the dashboard puts into the commands that it suggests.
	Broker broker.Address
	// Local means that the gateway listens on loopback only.
	Local        bool
	AllowedHosts []string
	Webhooks     *webhook.Sender
	// ServerName is the name in the server's metadata.
	ServerName string
	// Regions is nil unless callers may use shared memory.
	Regions *regions.Table
	// Locked refuses loads and unloads.
	Locked bool
	// TritonMetrics adds Triton's names to the metrics.
	TritonMetrics bool
	// Stopping closes when the gateway begins to drain, which ends long polls.
	Stopping <-chan struct{}
}

type api struct {
	*node.Node
	mesh        *monitor.Monitor
	batches     *batches.Store
	options     Options
	buffers     sync.Pool
	compressors compressorPools
}

const (
	livePath    = "/v2/health/live"
	modelPath   = "/v2/models/{name}"
	versionPath = modelPath + "/versions/{version}"
)

// Routes is the handler of all routes. Until Join, it is alive and otherwise unavailable.
type Routes struct {
	options Options
	router  atomic.Pointer[chi.Mux]
}

// NewRoutes does not need the broker yet.
func NewRoutes(options Options) *Routes { return &Routes{options: options} }

func (routes *Routes) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	handler(routes.serve).ServeHTTP(w, r)
}

func (routes *Routes) serve(w http.ResponseWriter, r *http.Request) error {
	if err := routes.options.checkBrowser(r); err != nil {
		return err
	}
	router := routes.router.Load()
	switch {
	case router != nil:
		router.ServeHTTP(w, r)
		return nil
	case r.URL.Path == livePath:
		return serverLive(w, r)
	default:
		return infer.Errorf(infer.Unavailable, "the gateway is waiting for the broker")
	}
}

// Join opens the routes onto the mesh, and has the gateway take part in running batches.
func (routes *Routes) Join(n *node.Node, mesh *monitor.Monitor) {
	a := &api{Node: n, mesh: mesh, batches: batches.NewStore(n.Conn), options: routes.options}
	var more []prometheus.Collector
	if a.options.TritonMetrics {
		more = append(more, metrics.Triton(mesh, n.Catalog))
	}
	n.Go(a.runBatches)
	routes.router.Store(a.router(metrics.Handler(mesh, n.Catalog, more...)))
}

// route is all that the gateway knows of one route.
type route struct {
	// name is the method and the pattern of the path. A route under modelPath is also served under versionPath.
	name string
	// role is the least that a key must have, if the gateway asks for keys.
	role  auth.Role
	serve handler
	// query has the keys that a route under /api takes.
	query []string
}

// routes is the one list of routes. Tests check that openapi.yaml describes just these, with their query keys.
func (a *api) routes(scrape http.Handler) []route {
	return []route{
		// These say nothing about the mesh's models to a caller without a key.
		{"GET " + livePath, auth.Anyone, serverLive, nil},
		{"GET /v2/health/ready", auth.Anyone, a.serverReady, nil},
		{"GET /openapi.json", auth.Anyone, a.openAPI(), nil},
		{"GET /", auth.Anyone, infallible(dashboard.Handler()), nil},
		{"GET /assets/*", auth.Anyone, infallible(dashboard.Handler()), nil},

		{"GET /v2", auth.Client, a.serverMetadata, nil},
		{"GET " + modelPath, auth.Client, a.modelMetadata, nil},
		{"GET " + modelPath + "/ready", auth.Client, a.modelReady, nil},
		{"GET " + modelPath + "/config", auth.Client, a.modelConfig, nil},
		{"POST " + modelPath + "/infer", auth.Client, markingUnknown(a.withBody(a.inferV2)), nil},
		{"POST " + modelPath + "/generate", auth.Client, a.infer(decodeGenerate, once), nil},
		{"POST " + modelPath + "/generate_stream", auth.Client, a.infer(decodeGenerate, asEvents), nil},
		{"POST /v2/repository/index", auth.Client, a.withBody(a.repositoryIndex), nil},
		{"GET " + systemMemoryPath + "/status", auth.Client, a.regionStatus, nil},
		{"GET " + systemMemoryPath + "/region/{region}/status", auth.Client, a.regionStatus, nil},
		{"POST " + systemMemoryPath + "/region/{region}/register", auth.Client, a.withBody(a.registerRegion), nil},
		{"POST " + systemMemoryPath + "/region/{region}/unregister", auth.Client, a.unregisterRegions, nil},
		{"POST " + systemMemoryPath + "/unregister", auth.Client, a.unregisterRegions, nil},
		{"GET " + cudaMemoryPath + "/status", auth.Client, a.cudaStatus, nil},
		{"POST " + cudaMemoryPath + "/unregister", auth.Client, a.unregisterCUDA, nil},
		{"POST /v1/chat/completions", auth.Client, a.withBody(a.chat), nil},
		{"POST /v1/completions", auth.Client, a.withBody(a.chat), nil},
		{"POST /v1/responses", auth.Client, a.withBody(a.chat), nil},
		{"POST /v1/messages", auth.Client, a.withBody(a.chat), nil},
		{"POST /v1/embeddings", auth.Client, a.foreign(passedOn(openai.Embeddings), nil), nil},
		{"POST /v1/audio/transcriptions", auth.Client, a.foreign(decodeTranscription, nil), nil},
		{"POST /v1/rerank", auth.Client, a.foreign(passedOn(openai.Rerank), nil), nil},
		{"POST /v2/rerank", auth.Client, a.foreign(passedOn(openai.Rerank), nil), nil},
		{"POST /embed", auth.Client, a.foreign(fromJSON(codec.DecodeTEIEmbed), codec.CheckEmbeds), nil},
		{"POST /rerank", auth.Client, a.foreign(fromJSON(codec.DecodeTEIRerank), codec.CheckReranks), nil},
		{"POST /tei/{name}/embed", auth.Client, a.foreign(fromJSON(codec.DecodeTEIEmbed), nil), nil},
		{"POST /tei/{name}/rerank", auth.Client, a.foreign(fromJSON(codec.DecodeTEIRerank), nil), nil},
		{"POST /v1/models/{name}:predict", auth.Client, a.foreign(fromJSON(codec.DecodeInstances), nil), nil},
		{"GET /v1/models", auth.Client, a.v1Models, nil},
		{"GET /v1/models/{name}", auth.Client, a.v1Model, nil},
		{"POST /v1/files", auth.Client, a.transferring(a.uploadFile), nil},
		{"GET /v1/files", auth.Client, a.listFiles, nil},
		{"GET /v1/files/{id}", auth.Client, a.getFile, nil},
		{"GET /v1/files/{id}/content", auth.Client, a.transferring(a.fileContent), nil},
		{"DELETE /v1/files/{id}", auth.Client, a.deleteFile, nil},
		{"POST /v1/batches", auth.Client, a.withBody(a.createBatch), nil},
		{"GET /v1/batches", auth.Client, a.listBatches, nil},
		{"GET /v1/batches/{id}", auth.Client, a.oneBatch((*batches.Store).Batch), nil},
		{"POST /v1/batches/{id}/cancel", auth.Client, a.oneBatch((*batches.Store).Cancel), nil},
		{"GET /api/me", auth.Client, me, nil},
		{"GET /api/dashboard", auth.Client, a.poll, []string{"since"}},
		{"GET /api/models", auth.Client, a.models, nil},
		{"POST /api/models/{name}/predict", auth.Client, a.infer(decodePredict, asAccepted), []string{"version", "timeout", "priority", "output", "timings", "exact", anyParameter}},
		{"POST /api/models/{name}/tasks", auth.Client, a.withBody(a.submitTask), []string{"version", "priority", "delay", "webhook", anyParameter}},
		{"GET /api/tasks", auth.Client, a.listTasks, []string{"model", "state", "order", "limit", "cursor"}},
		{"POST /api/tasks/retry", auth.Client, a.retryFailedTasks, []string{"model"}},
		{"GET /api/tasks/{id}", auth.Client, a.taskStatus, []string{"wait"}},
		{"GET /api/tasks/{id}/result", auth.Client, a.taskResult, []string{"wait", "output", "binary", "exact"}},
		{"POST /api/tasks/{id}/cancel", auth.Client, a.changeTask(task.Scope.Cancel, http.StatusOK), nil},
		{"POST /api/tasks/{id}/retry", auth.Client, a.changeTask(task.Scope.Retry, http.StatusAccepted), nil},

		// These change what all callers get.
		{"POST /v2/repository/models/{name}/load", auth.Operator, a.withBody(a.loadModel), nil},
		{"POST /v2/repository/models/{name}/unload", auth.Operator, a.withBody(a.unloadModel), nil},

		// These show hosts, and the traffic of all callers.
		{"GET /metrics", auth.Operator, infallible(scrape), nil},
		{"GET /v2/models/stats", auth.Operator, a.allStatistics, nil},
		{"GET " + modelPath + "/stats", auth.Operator, a.modelStatistics, nil},
		{"GET /api/queues", auth.Operator, a.queues, nil},
		{"GET /api/models/{name}/shadow", auth.Operator, a.shadow, nil},
		{"GET /api/replicas", auth.Operator, a.replicas, nil},
		{"GET /api/gpus", auth.Operator, a.gpus, nil},
		{"GET /api/history", auth.Operator, a.history, []string{"model", "since"}},
	}
}

// router serves the routes. A request's key is checked first, and then its query.
func (a *api) router(scrape http.Handler) *chi.Mux {
	router := chi.NewRouter()
	for _, route := range a.routes(scrape) {
		for _, name := range slices.Compact([]string{route.name, strings.Replace(route.name, modelPath, versionPath, 1)}) {
			method, pattern, _ := strings.Cut(name, " ")
			router.Method(method, pattern, a.requiring(route.role, name, strictQuery(pattern, route.query, route.serve)))
		}
	}
	router.NotFound(handler(noRoute).ServeHTTP)
	router.MethodNotAllowed(handler(func(w http.ResponseWriter, r *http.Request) error {
		if explainPath.MatchString(r.URL.Path) {
			return errExplain
		}
		for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete} {
			if router.Match(chi.NewRouteContext(), method, r.URL.Path) {
				w.Header().Add("Allow", method)
			}
		}
		return infer.Errorf(infer.MethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, strings.Join(w.Header().Values("Allow"), " or "), r.Method)
	}).ServeHTTP)
	return router
}

// handler is the one place where errors become HTTP answers.
type handler func(http.ResponseWriter, *http.Request) error

func (h handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	err := h(w, r)
	if err == nil {
		return
	}
	failure := infer.AsError(err).Shortened()
	if failure.Code.Status() == http.StatusServiceUnavailable {
		w.Header().Set("Retry-After", "1")
	}
	status, body := errorAnswer(r.URL.Path, failure)
	if status == http.StatusNotImplemented {
		w.Header().Set("X-Should-Retry", "false") // OpenAI's and Anthropic's clients would repeat any 5xx.
	}
	_ = writeJSON(w, status, body) // Strings always encode.
}

// infallible adapts a handler that writes its own errors.
func infallible(h http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		h.ServeHTTP(w, r)
		return nil
	}
}

func writeJSON(w http.ResponseWriter, status int, value any) error {
	var body bytes.Buffer
	encoder := json.NewEncoder(&body)
	encoder.SetEscapeHTML(false) // People read these in terminals, and the type keeps browsers from running them.
	err := encoder.Encode(value)
	if err == nil {
		write(w, status, "application/json", body.Bytes())
	}
	return err
}

// write ignores errors, which mean that the client has left.
func write(w http.ResponseWriter, status int, contentType string, body []byte) {
	w.Header()["Content-Type"] = []string{contentType}
	if len(body) > largeAnswer {
		w.Header().Set("Content-Length", strconv.Itoa(len(body)))
		controller := http.NewResponseController(w)
		_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
		defer controller.SetWriteDeadline(time.Time{}) //nolint:errcheck // As above.
	}
	w.WriteHeader(status)
	_, _ = w.Write(body)
}
