package httpapi

import (
	"cmp"
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/codec"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

type decoder func(v *spec.Version, contentType string, body []byte) (codec.Call, error)

// decoded is an HTTP caller's request, ready for a queue.
type decoded struct {
	version *spec.Version
	// asked is the version that the caller named, or 0.
	asked   int
	query   url.Values
	body    codec.Call
	request infer.Request
	// spare is the body's memory, which the answer can use.
	spare []byte
}

// answerer calls the model and writes what comes back.
type answerer func(w http.ResponseWriter, r *http.Request, in decoded) error

func (a *api) inferV2(w http.ResponseWriter, r *http.Request) error {
	return a.infer(w, r, jsonOnly(codec.DecodeV2), a.answerOnce)
}

func (a *api) generate(w http.ResponseWriter, r *http.Request) error {
	return a.infer(w, r, jsonOnly(codec.DecodeGenerate), a.answerOnce)
}

func (a *api) generateStream(w http.ResponseWriter, r *http.Request) error {
	return a.infer(w, r, jsonOnly(codec.DecodeGenerate), a.answerEvents)
}

func (a *api) predict(w http.ResponseWriter, r *http.Request) error {
	if wantsEvents(r) {
		return a.infer(w, r, codec.DecodePredict, a.answerEvents)
	}
	return a.infer(w, r, codec.DecodePredict, a.answerOnce)
}

func jsonOnly(decode func(*spec.Version, []byte) (codec.Call, error)) decoder {
	return func(v *spec.Version, _ string, body []byte) (codec.Call, error) { return decode(v, body) }
}

func (a *api) infer(w http.ResponseWriter, r *http.Request, decode decoder, answer answerer) error {
	b, err := a.readBody(r)
	defer a.release(b)
	if err != nil {
		return err
	}
	in, err := a.decode(r, b.bytes, decode)
	if err != nil {
		return err
	}
	in.spare = b.bytes[:0]
	return answer(w, r, in)
}

func (a *api) answerOnce(w http.ResponseWriter, r *http.Request, in decoded) error {
	raw := in.query.Get("output")
	if raw != "" {
		in.request.Outputs = []string{raw}
	}
	reply, err := a.Caller.Do(r.Context(), in.version, in.request)
	if err != nil {
		return err
	}
	if raw != "" {
		return writeRaw(w, in.version.Outputs, reply.Outputs, raw)
	}
	answer, err := call.AppendAnswer(in.spare, in.body, in.version, reply)
	if err == nil {
		write(w, http.StatusOK, "application/json", append(answer, '\n'))
	}
	return err
}

func (a *api) decode(r *http.Request, body []byte, decode decoder) (in decoded, err error) {
	var options call.Options
	if r.URL.RawQuery != "" {
		if in.query, err = parseQuery(r); err != nil {
			return in, err
		}
		if options.Parameters, err = codec.QueryParameters(in.query); err != nil {
			return in, err
		}
		options.Timings = in.query.Get("timings") == "true"
		if options.Timeout, err = call.ParseDuration("timeout", in.query.Get("timeout")); err != nil {
			return in, err
		}
	}
	if in.asked, err = call.ParseVersion(cmp.Or(chi.URLParam(r, "version"), in.query.Get("version"))); err != nil {
		return in, err
	}
	if in.version, err = a.Catalog.Resolve(r.Context(), chi.URLParam(r, "name"), in.asked); err != nil {
		return in, err
	}
	if in.body, err = decode(in.version, r.Header.Get("Content-Type"), body); err != nil {
		return in, err
	}
	in.request, err = options.Request(in.body)
	return in, err
}

// parseQuery refuses what URL.Query would silently drop.
func parseQuery(r *http.Request) (url.Values, error) {
	query, err := url.ParseQuery(r.URL.RawQuery)
	if err != nil {
		return nil, infer.Errorf(infer.InvalidInput, "the query cannot be read: %v", err)
	}
	return query, nil
}

// writeRaw answers with one output as the whole body.
func writeRaw(w http.ResponseWriter, infos []tensor.Info, outputs []tensor.Tensor, name string) error {
	output, ok := tensor.Find(outputs, name)
	if !ok {
		return infer.Errorf(infer.InvalidInput, "the answer has no output %.200q; the model's are %s", name, tensor.Names(infos))
	}
	info, _ := tensor.FindInfo(infos, name)
	body, contentType, err := codec.RawOutput(info, output)
	if err != nil {
		return err
	}
	// A model's output may repeat a caller's text, and must never run as a page of this origin.
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Security-Policy", "sandbox")
	write(w, http.StatusOK, contentType, body)
	return nil
}
