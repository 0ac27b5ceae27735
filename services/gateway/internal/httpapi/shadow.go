package httpapi

import (
	"net/http"

	"github.com/go-chi/chi/v5"
)

func (a *api) shadow(w http.ResponseWriter, r *http.Request) error {
	report, err := a.mesh.Shadow(r.Context(), chi.URLParam(r, "name"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, report)
}
