package httpapi

import (
	"net/http"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// requiring puts a route behind its role, if the gateway asks for keys. It refuses before any of the body is read,
// and screens the errors that a client gets.
func (a *api) requiring(role auth.Role, route string, next handler) handler {
	keys := a.options.Keys
	if keys == nil || role == auth.Anyone {
		return next
	}
	return func(w http.ResponseWriter, r *http.Request) error {
		key, err := keys.Authenticate(authorization(r))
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
		return key.Screen(next(w, r.WithContext(auth.NewContext(r.Context(), key))), a.Log)
	}
}

// authorization also takes a key from the header that Anthropic's clients use.
func authorization(r *http.Request) string {
	given := r.Header.Get("Authorization")
	if key := r.Header.Get("X-Api-Key"); given == "" && key != "" {
		return "Bearer " + key
	}
	return given
}

// tasks are those that the caller may see.
func (a *api) tasks(r *http.Request) task.Scope {
	return a.Tasks.SeenBy(auth.FromContext(r.Context()).Confinement())
}

func me(w http.ResponseWriter, r *http.Request) error {
	if key := auth.FromContext(r.Context()); key != nil {
		return writeJSON(w, http.StatusOK, struct {
			Name string    `json:"name"`
			Role auth.Role `json:"role"`
			infer.Allowance
		}{key.Name, key.Role, key.Allowance})
	}
	return writeJSON(w, http.StatusOK, map[string]any{"role": auth.Operator})
}
