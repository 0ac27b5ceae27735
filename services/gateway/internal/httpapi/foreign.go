package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// This file serves the routes of other servers' APIs: OpenAI's, Cohere's, KServe's V1 and those of Text Embeddings Inference (TEI).

// foreignDecoder returns a request even with an error.
type foreignDecoder func(header http.Header, body []byte) (codec.Foreign, error)

func fromJSON(decode func(body []byte) (codec.Foreign, error)) foreignDecoder {
	return func(_ http.Header, body []byte) (codec.Foreign, error) { return decode(body) }
}

func decodeTranscription(header http.Header, body []byte) (codec.Foreign, error) {
	return codec.DecodeTranscription(header.Get("Content-Type"), body)
}

// foreign is the handler of such a route. fits is set for one that need not name a model, and says which could be meant.
func (a *api) foreign(decode foreignDecoder, fits func(*spec.Version) error) handler {
	return a.withBody(func(w http.ResponseWriter, r *http.Request, b *buffer) error {
		request, unreadable := decode(r.Header, b.bytes)
		in, err := a.buildForeign(r, b, request, unreadable, fits, ingress.Incoming{})
		if err != nil {
			return err
		}
		reply, err := a.Ingress.Do(r.Context(), in.Request)
		if err != nil {
			return err
		}
		noteCache(w, in, reply.Cached())
		answer, contentType, err := request.Answer(in.spare, reply)
		if err != nil {
			return err
		}
		if contentType == codec.JSONType {
			return a.writeAnswer(w, r, b.reservation, codec.Answer{Body: answer})
		}
		w.Header().Set("X-Content-Type-Options", "nosniff")
		write(w, http.StatusOK, contentType, answer)
		return nil
	})
}

// buildForeign is build for a body that may name the model, and so has been read first.
// Its fault, unreadable, still goes through ingress, to be counted for that model.
func (a *api) buildForeign(
	r *http.Request, b *buffer, request codec.Foreign, unreadable error, fits func(*spec.Version) error, incoming ingress.Incoming,
) (in decoded, err error) {
	incoming.Model, err = a.meantModel(r, cmp.Or(chi.URLParam(r, "name"), request.Model()), fits)
	if err != nil {
		return in, cmp.Or(unreadable, err)
	}
	in, err = a.build(r, b, incoming, func(v *spec.Version, _ http.Header, _ []byte) (codec.Call, error) {
		if unreadable != nil {
			return codec.Call{}, unreadable
		}
		return a.fit(request, v, b.reservation)
	})
	return in, cmp.Or(unreadable, err)
}

// fit lets the request grow only within the gateway's limits. Ingress then charges the inputs that have come of it.
func (a *api) fit(request codec.Foreign, v *spec.Version, reservation *ingress.Reservation) (codec.Call, error) {
	var grown int64
	defer func() { reservation.Return(grown) }()
	callee := a.callee(v)
	callee.Reserve = func(bytes int64) error {
		err := a.Ingress.Budget.CheckSize(grown + bytes)
		if err == nil {
			err = reservation.Take(bytes)
		}
		if err == nil {
			grown += bytes
		}
		return err
	}
	return request.Call(callee)
}

func (a *api) callee(v *spec.Version) codec.Callee {
	return codec.Callee{Version: v, Lookup: a.Catalog.State().Model}
}

func (a *api) meantModel(r *http.Request, given string, fits func(*spec.Version) error) (string, error) {
	if given != "" || fits == nil {
		return a.meshName(r.Context(), given)
	}
	var names []string
	for _, model := range a.Catalog.Visible(r.Context()) {
		if fits(defaultVersion(model)) == nil {
			names = append(names, model.Name)
		}
	}
	switch len(names) {
	case 1:
		return names[0], nil
	case 0:
		return "", infer.Errorf(infer.NotFound, "no model fits %s; POST /tei/NAME%[1]s says what model NAME lacks", r.URL.Path)
	default:
		return "", infer.Errorf(infer.InvalidInput, `%d models fit %s: %s; name one with "model" in the body, or end the client's base URL in /tei/%s`,
			len(names), r.URL.Path, strings.Join(names, ", "), names[0])
	}
}

// meshName takes owner/repo for the model named repo, if that has files from this repository of the Hub.
// Another owner's repository of the same name is another model.
func (a *api) meshName(ctx context.Context, given string) (string, error) {
	_, name, isRepo := strings.Cut(given, "/")
	if !isRepo {
		return given, nil
	}
	model, err := a.Catalog.Model(ctx, name)
	if err != nil {
		return "", err
	}
	for _, v := range a.callee(defaultVersion(model)).Reached() {
		if slices.ContainsFunc(v.HubFiles, func(file spec.HubFile) bool { return strings.EqualFold(file.Repo, given) }) {
			return name, nil
		}
	}
	return "", infer.Errorf(infer.NotFound, "there is no model from the repository %.200q; model %q is from elsewhere, and answers to that name", given, name)
}

// defaultVersion is the highest of those that a call without a version may reach.
func defaultVersion(model *spec.Model) *spec.Version {
	defaults := model.Defaults()
	return defaults[len(defaults)-1]
}

// errorSchema names the shape of a path's errors, as openapi.yaml does.
func errorSchema(path string) string {
	switch {
	case path == "/embed" || path == "/rerank" || strings.HasPrefix(path, "/tei/"):
		return "TEIError"
	case kserveV1Path.MatchString(path):
		return "Error"
	case openai.IsAnthropic(path):
		return "AnthropicError"
	case strings.HasPrefix(path, "/v1/") || path == "/v2/rerank":
		return "OpenAIError"
	default:
		return "Error"
	}
}

// errorAnswer is a failure as the clients of a path expect it.
func errorAnswer(path string, failure *infer.Error) (status int, body any) {
	switch errorSchema(path) {
	case "TEIError":
		return teiError(failure)
	case "OpenAIError", "AnthropicError":
		return openai.Failure(path, failure)
	default:
		return failure.Code.Status(), failure
	}
}

func teiError(failure *infer.Error) (status int, body any) {
	status, kind := failure.Code.Status(), "Validation"
	switch failure.Code {
	case infer.InvalidInput:
		status = http.StatusUnprocessableEntity
		if codec.IsEmpty(failure) {
			status, kind = http.StatusBadRequest, "Empty"
		}
	case infer.QueueFull, infer.RateLimited:
		status, kind = http.StatusTooManyRequests, "Overloaded"
	case infer.ModelFailed, infer.ModelCrashed, infer.ModelHung:
		status, kind = http.StatusFailedDependency, "Backend"
	default:
		if status >= http.StatusInternalServerError {
			kind = "Unhealthy"
		}
	}
	return status, map[string]any{"error": failure.Message, "error_type": kind, "code": failure.Code}
}
