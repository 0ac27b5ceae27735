package httpapi

import (
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// OpenAI's API and KServe's V1 protocol both have /v1/models. Their keys differ, so one answer serves both.

type openAIModel struct {
	ID     string `json:"id"`
	Object string `json:"object"`
	// Created is always 0: clients require it, and the mesh keeps no such time.
	Created int    `json:"created"`
	OwnedBy string `json:"owned_by"`
}

func newOpenAIModel(name string) openAIModel {
	return openAIModel{ID: name, Object: "model", OwnedBy: "jetinfer"}
}

// v1Model adds KServe's keys.
type v1Model struct {
	openAIModel
	Name  string `json:"name"`
	Ready bool   `json:"ready"`
}

// answersByName reports whether a version fits any of the routes whose body names the model.
func answersByName(v *spec.Version) bool {
	return openai.ChatInput(v) != "" || codec.CheckEmbeds(v) == nil || codec.CheckReranks(v) == nil || codec.CheckTranscribes(v) == nil
}

func (a *api) v1Models(w http.ResponseWriter, r *http.Request) error {
	fitting, names := []openAIModel{}, []string{}
	for _, model := range a.Catalog.Visible(r.Context()) {
		names = append(names, model.Name)
		if answersByName(defaultVersion(model)) {
			fitting = append(fitting, newOpenAIModel(model.Name))
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"object": "list", "data": fitting, "models": names})
}

// v1Model answers 200 for a model without a replica, which OpenAI's clients may still call.
func (a *api) v1Model(w http.ResponseWriter, r *http.Request) error {
	given, err := url.PathUnescape(chi.URLParam(r, "name")) // Clients escape the slash of owner/repo.
	if err != nil {
		return infer.Errorf(infer.InvalidInput, "the model's name cannot be read: %v", err)
	}
	name, err := a.meshName(r.Context(), given)
	if err != nil {
		return err
	}
	if _, err := a.Catalog.Model(r.Context(), name); err != nil {
		return err
	}
	ready := a.inventory().CheckReady(r.Context(), name, "") == nil
	return writeJSON(w, http.StatusOK, v1Model{newOpenAIModel(given), given, ready})
}
