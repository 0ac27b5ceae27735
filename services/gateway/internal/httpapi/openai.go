package httpapi

import (
	"cmp"
	"net/http"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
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

func (a *api) embeddings(w http.ResponseWriter, r *http.Request, b *buffer) error {
	// The body names the model, so it is read first. Its fault still goes through ingress, to be counted for that model.
	body, unreadable := codec.DecodeEmbeddings(b.bytes)
	var embedder codec.Embedder
	in, err := a.build(r, b, ingress.Incoming{Model: body.Model}, func(v *spec.Version, _ http.Header, _ []byte) (_ codec.Call, err error) {
		embedder, err = codec.NewEmbedder(v)
		if fault := cmp.Or(unreadable, err); fault != nil {
			return codec.Call{}, fault
		}
		return embedder.Call(body)
	})
	if err != nil {
		return cmp.Or(unreadable, err)
	}
	reply, err := a.Ingress.Do(r.Context(), in.Request)
	if err != nil {
		return err
	}
	answer, err := embedder.AppendAnswer(in.spare, body, reply.Outputs)
	if err != nil {
		return err
	}
	return a.writeAnswer(w, r, b.reservation, codec.Answer{Body: answer})
}

func openAIError(failure *infer.Error) map[string]any {
	kind := "invalid_request_error"
	if failure.Code.Status() >= http.StatusInternalServerError {
		kind = "server_error"
	}
	return map[string]any{"error": map[string]any{"message": failure.Message, "type": kind, "param": nil, "code": failure.Code}}
}
