// Package httpapi is the gateway's HTTP API.
package httpapi

import (
	"bytes"
	"encoding/json"
	"net/http"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/services/gateway/internal/dashboard"
	"github.com/jetinfer/jetinfer/services/gateway/internal/metrics"
	"github.com/jetinfer/jetinfer/services/gateway/internal/webhook"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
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
	// Local means that the gateway listens on loopback only.
	Local        bool
	AllowedHosts []string
	Webhooks     *webhook.Sender
	// Stopping closes when the gateway begins to drain, which ends long polls.
	Stopping <-chan struct{}
}

type api struct {
	*node.Node
	mesh        *monitor.Monitor
	options     Options
	buffers     bufferPool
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

// Join opens the routes onto the mesh.
func (routes *Routes) Join(n *node.Node, mesh *monitor.Monitor) {
	a := &api{Node: n, mesh: mesh, options: routes.options}
	routes.router.Store(guarded(a.router(metrics.Handler(mesh, n.Catalog)), routes.options.Keys, n.Log))
}

// router has to agree with openapi.yaml, routeRoles and queryKeys.
func (a *api) router(scrape http.Handler) *chi.Mux {
	router := chi.NewRouter()
	get := func(pattern string, h handler) {
		router.Method(http.MethodGet, pattern, strictQuery(http.MethodGet, pattern, h))
	}
	post := func(pattern string, h handler) {
		router.Method(http.MethodPost, pattern, strictQuery(http.MethodPost, pattern, h))
	}

	get("/v2", a.serverMetadata)
	get(livePath, serverLive)
	get("/v2/health/ready", a.serverReady)
	for _, model := range []string{modelPath, versionPath} {
		get(model, a.modelMetadata)
		get(model+"/ready", a.modelReady)
		get(model+"/config", a.modelConfig)
		get(model+"/stats", a.modelStatistics)
		post(model+"/infer", a.inferV2)
		post(model+"/generate", a.generate)
		post(model+"/generate_stream", a.generateStream)
	}
	get("/v2/models/stats", a.allStatistics)
	post("/v2/repository/index", a.repositoryIndex)
	post("/v1/embeddings", a.embeddings)
	get("/v1/models", a.openAIModels)
	get("/v1/models/{name}", a.openAIModel)
	post("/api/models/{name}/predict", a.predict)
	post("/api/models/{name}/tasks", a.submitTask)
	get("/api/tasks", a.listTasks)
	post("/api/tasks/retry", a.retryFailedTasks)
	get("/api/tasks/{id}", a.taskStatus)
	get("/api/tasks/{id}/result", a.taskResult)
	post("/api/tasks/{id}/cancel", a.cancelTask)
	post("/api/tasks/{id}/retry", a.retryTask)
	get("/openapi.json", openAPI())
	get("/api/me", me)
	get("/api/models", a.models)
	get("/api/queues", a.queues)
	get("/api/replicas", a.replicas)
	get("/api/gpus", a.gpus)
	get("/api/history", a.history)
	router.Method(http.MethodGet, "/metrics", scrape)
	router.Method(http.MethodGet, "/", dashboard.Handler())
	router.Method(http.MethodGet, "/assets/*", dashboard.Handler())

	router.NotFound(handler(noRoute).ServeHTTP)
	router.MethodNotAllowed(handler(func(w http.ResponseWriter, r *http.Request) error {
		if kserveV1Path.MatchString(r.URL.Path) {
			return errKServeV1
		}
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if router.Match(chi.NewRouteContext(), method, r.URL.Path) {
				w.Header().Add("Allow", method)
			}
		}
		return infer.Errorf(infer.MethodNotAllowed, "%.200q takes %s, not %.20s", r.URL.Path, w.Header().Get("Allow"), r.Method)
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
	var body any = failure
	if strings.HasPrefix(r.URL.Path, openAIPrefix) {
		body = openAIError(failure)
	}
	_ = writeJSON(w, failure.Code.Status(), body) // Strings always encode.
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
