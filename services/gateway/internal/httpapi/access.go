package httpapi

import (
	"cmp"
	"log/slog"
	"net/http"
	"strconv"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// routeRoles gives the least role for each route. A model's routes stand for those of its versions.
func routeRoles() map[string]auth.Role {
	roles := map[string]auth.Role{}
	for role, routes := range map[auth.Role][]string{
		// These say nothing about the mesh's models.
		auth.Anyone: {"GET " + livePath, "GET /v2/health/ready", "GET /openapi.json", "GET /", "GET /assets/*"},
		auth.Client: {
			"GET /v2", "GET " + modelPath, "GET " + modelPath + "/ready", "GET " + modelPath + "/config", "POST /v2/repository/index",
			"POST " + modelPath + "/infer", "POST " + modelPath + "/generate", "POST " + modelPath + "/generate_stream",
			"POST /v1/embeddings", "GET /v1/models", "GET /v1/models/{name}",
			"GET /api/me", "GET /api/models", "POST /api/models/{name}/predict", "POST /api/models/{name}/tasks",
			"GET /api/tasks", "POST /api/tasks/retry",
			"GET /api/tasks/{id}", "GET /api/tasks/{id}/result", "POST /api/tasks/{id}/cancel", "POST /api/tasks/{id}/retry",
		},
		// These show hosts, and the traffic of all callers.
		auth.Operator: {
			"GET /metrics", "GET /api/queues", "GET /api/replicas", "GET /api/gpus", "GET /api/history",
			"GET /v2/models/stats", "GET " + modelPath + "/stats",
		},
	} {
		for _, route := range routes {
			roles[route], roles[strings.Replace(route, modelPath, versionPath, 1)] = role, role
		}
	}
	return roles
}

// guarded puts each route behind its role, and one that has none behind the operator's. Without keys it changes nothing.
func guarded(open *chi.Mux, keys *auth.Keyring, log *slog.Logger) *chi.Mux {
	if keys == nil {
		return open
	}
	router, roles := chi.NewRouter(), routeRoles()
	router.NotFound(open.NotFoundHandler())
	router.MethodNotAllowed(open.MethodNotAllowedHandler())
	_ = chi.Walk(open, func(method, pattern string, next http.Handler, _ ...func(http.Handler) http.Handler) error { // Its only errors are ours.
		route := method + " " + pattern
		if role := cmp.Or(roles[route], auth.Operator); role != auth.Anyone {
			next = requiring(role, route, keys, log, next)
		}
		router.Method(method, pattern, next)
		return nil
	})
	return router
}

// requiring refuses before any of the body is read, and screens the errors that a client gets.
func requiring(role auth.Role, route string, keys *auth.Keyring, log *slog.Logger, next http.Handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		key, err := keys.Authenticate(r.Header.Get("Authorization"))
		if err != nil {
			w.Header().Set("WWW-Authenticate", `Bearer realm="jetinfer"`)
			return err
		}
		if err := key.Permit(role, route); err != nil {
			return err
		}
		if retryAfter, err := key.Spend(); err != nil {
			w.Header().Set("Retry-After", strconv.Itoa(retryAfter))
			return err
		}
		r = r.WithContext(auth.NewContext(r.Context(), key))
		if serve, ok := next.(handler); ok {
			return key.Screen(serve(w, r), log)
		}
		next.ServeHTTP(w, r)
		return nil
	}
}

// tasks are those that the caller may see.
func (a *api) tasks(r *http.Request) task.Scope {
	return a.Tasks.SeenBy(auth.FromContext(r.Context()).Confinement())
}

func me(w http.ResponseWriter, r *http.Request) error {
	if key := auth.FromContext(r.Context()); key != nil {
		return writeJSON(w, http.StatusOK, map[string]any{"name": key.Name, "role": key.Role})
	}
	return writeJSON(w, http.StatusOK, map[string]any{"role": auth.Operator})
}
