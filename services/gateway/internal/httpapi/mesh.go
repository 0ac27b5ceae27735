package httpapi

import "net/http"

func (a *api) models(w http.ResponseWriter, _ *http.Request) error {
	models := []modelMetadata{}
	for _, model := range a.Catalog.Models() {
		defaults := model.Defaults()
		models = append(models, describe(model, defaults[len(defaults)-1]))
	}
	return writeJSON(w, http.StatusOK, map[string]any{"models": models})
}

func (a *api) queues(w http.ResponseWriter, _ *http.Request) error {
	queues, _ := a.mesh.Queues()
	return writeJSON(w, http.StatusOK, map[string]any{"queues": queues})
}

func (a *api) replicas(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"replicas": a.mesh.Reports()})
}

func (a *api) gpus(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"gpus": []any{}})
}

func (a *api) history(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"models": map[string]any{}})
}
