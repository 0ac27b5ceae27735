package httpapi

import (
	"net/http"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// openAIPrefix starts the paths of OpenAI's API, whose errors have a shape of their own.
const openAIPrefix = "/v1/"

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

func (a *api) openAIModels(w http.ResponseWriter, _ *http.Request) error {
	models := []openAIModel{}
	for _, model := range a.Catalog.Models() {
		defaults := model.Defaults()
		if _, err := codec.NewEmbedder(defaults[len(defaults)-1]); err == nil {
			models = append(models, newOpenAIModel(model.Name))
		}
	}
	return writeJSON(w, http.StatusOK, map[string]any{"object": "list", "data": models})
}

func (a *api) openAIModel(w http.ResponseWriter, r *http.Request) error {
	model, versions, err := a.addressed(r)
	if err != nil {
		return err
	}
	if _, err := codec.NewEmbedder(versions[len(versions)-1]); err != nil {
		return infer.Errorf(infer.NotFound, "%v", err)
	}
	return writeJSON(w, http.StatusOK, newOpenAIModel(model.Name))
}

func (a *api) embeddings(w http.ResponseWriter, r *http.Request) error {
	b, err := a.readBody(w, r)
	defer a.release(b)
	if err != nil {
		return err
	}
	body, err := codec.DecodeEmbeddings(b.bytes)
	if err != nil {
		return err
	}
	in, options, err := a.address(r, body.Model)
	if err != nil {
		return err
	}
	embedder, err := codec.NewEmbedder(in.version)
	if err != nil {
		return err
	}
	if in.body, err = embedder.Call(body); err != nil {
		return err
	}
	if in.request, err = options.Request(in.body); err != nil {
		return err
	}
	reply, err := a.Caller.Do(r.Context(), b.hold, in.version, in.request)
	if err != nil {
		return err
	}
	answer, err := embedder.AppendAnswer(b.bytes[:0], body, reply.Outputs)
	if err != nil {
		return err
	}
	return a.writeAnswer(w, r, b.hold, codec.Answer{Body: answer})
}

func openAIError(failure *infer.Error) map[string]any {
	kind := "invalid_request_error"
	if failure.Code.Status() >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]any{"error": map[string]any{"message": failure.Message, "type": kind, "param": nil, "code": failure.Code}}
}
