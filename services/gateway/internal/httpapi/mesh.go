package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// modelListing describes a model by its highest default version.
type modelListing struct {
	modelMetadata
	Service   spec.Service      `json:"service"`
	Version   int               `json:"version"`
	Traffic   map[int]int       `json:"traffic,omitempty"`
	Scale     spec.Scale        `json:"scale,omitzero"`
	GPU       *spec.GPU         `json:"gpu,omitempty"`
	Batch     bool              `json:"batch"`
	Typed     bool              `json:"typed,omitempty"`
	Streaming bool              `json:"streaming,omitempty"`
	Generator bool              `json:"generator,omitempty"`
	Sequence  bool              `json:"sequence,omitempty"`
	Chat      string            `json:"chat,omitempty"`
	Steps     []stepListing     `json:"steps,omitempty"`
	From      map[string]string `json:"from,omitempty"`
	// Graphs has every version of an ensemble that has several.
	Graphs []graphListing `json:"graphs,omitempty"`
}

type graphListing struct {
	Version int               `json:"version"`
	Inputs  []string          `json:"inputs"`
	Outputs []string          `json:"outputs"`
	Steps   []stepListing     `json:"steps"`
	From    map[string]string `json:"from"`
}

type stepListing struct {
	Name    string            `json:"name"`
	Model   string            `json:"model,omitempty"`
	Version int               `json:"version,omitempty"`
	Inputs  map[string]string `json:"inputs,omitempty"`
	Combine spec.Combine      `json:"combine,omitempty"`
	Of      []string          `json:"of,omitempty"`
	When    string            `json:"when,omitempty"`
	Quorum  int               `json:"quorum,omitempty"`
}

func (a *api) models(w http.ResponseWriter, r *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"models": a.listModels(r.Context())})
}

func (a *api) listModels(ctx context.Context) []modelListing {
	models := []modelListing{}
	for _, model := range a.Catalog.Visible(ctx) {
		defaults := model.Defaults()
		v := defaults[len(defaults)-1]
		listing := modelListing{
			modelMetadata: describe(model, v), Service: v.Service, Version: v.Number, Traffic: model.Traffic, Scale: model.Scale,
			GPU: v.GPU, Batch: v.Batch != nil, Streaming: v.Streaming, Generator: len(v.Yields) > 0, Sequence: v.Sequence != nil,
			Typed: v.Typed != nil, Chat: openai.ChatInput(v),
		}
		if v.Ensemble != nil {
			listing.Steps, listing.From, listing.Graphs = listSteps(v.Ensemble), v.Ensemble.From, listGraphs(model)
		}
		models = append(models, listing)
	}
	return models
}

func listSteps(ensemble *spec.Ensemble) (steps []stepListing) {
	for _, s := range ensemble.Steps {
		steps = append(steps, stepListing{
			Name: s.Name, Model: s.Model, Version: s.Version, Inputs: s.Inputs, Combine: s.Combine, Of: s.Of, When: s.When, Quorum: s.Quorum,
		})
	}
	return steps
}

func listGraphs(model *spec.Model) (graphs []graphListing) {
	for _, v := range model.Versions {
		if v.Ensemble == nil || len(model.Versions) == 1 {
			continue
		}
		graphs = append(graphs, graphListing{
			Version: v.Number, Inputs: tensorNames(v.Inputs), Outputs: tensorNames(v.Outputs), Steps: listSteps(v.Ensemble), From: v.Ensemble.From,
		})
	}
	return graphs
}

func tensorNames(tensors []tensor.Info) []string {
	names := make([]string, len(tensors))
	for i, info := range tensors {
		names[i] = info.Name
	}
	return names
}

func (a *api) queues(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, a.mesh.Survey())
}

func (a *api) replicas(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"replicas": a.mesh.Reports()})
}

func (a *api) gpus(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"gpus": a.mesh.GPUs()})
}

func (a *api) history(w http.ResponseWriter, r *http.Request) error {
	query := r.URL.Query()
	since, err := parseSince(query)
	if err != nil {
		return err
	}
	model := query.Get("model")
	if model != "" {
		if _, err := a.Catalog.Model(r.Context(), model); err != nil {
			return err
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"models": a.mesh.History(model, since)})
}

func parseSince(query url.Values) (float64, error) {
	since, err := strconv.ParseFloat(cmp.Or(query.Get("since"), "0"), 64)
	if err != nil {
		return 0, infer.Errorf(infer.InvalidInput, "since is %.40q; give a time in Unix seconds", query.Get("since"))
	}
	return since, nil
}
