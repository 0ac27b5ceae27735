package httpapi

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

type decoder func(v *spec.Version, header http.Header, body []byte) (codec.Call, error)

// decoded is an HTTP caller's request, ready for a queue.
type decoded struct {
	ingress.Request
	query url.Values
	// spare is the body's memory, which the answer can use. It is nil if the inputs may lie in it.
	spare []byte
}

// delivery says whether a request to a route is answered with a stream of events.
type delivery func(r *http.Request) (events bool)

func once(*http.Request) bool     { return false }
func asEvents(*http.Request) bool { return true }

func asAccepted(r *http.Request) bool { return strings.Contains(r.Header.Get("Accept"), eventStream) }

// infer is the handler of a live call, whose routes differ in how they read the body and write the answer.
func (a *api) infer(decode decoder, deliver delivery) handler {
	return a.withBody(func(w http.ResponseWriter, r *http.Request, b *buffer) error {
		return a.inferWith(w, r, b, deliver, decode)
	})
}

func (a *api) inferWith(w http.ResponseWriter, r *http.Request, b *buffer, deliver delivery, decode decoder) error {
	events := deliver(r)
	in, err := a.build(r, b, ingress.Incoming{Model: chi.URLParam(r, "name"), Stream: events}, decode)
	switch {
	case err != nil:
		return err
	case events:
		return a.answerEvents(w, r, in)
	default:
		return a.answerOnce(w, r, in)
	}
}

func markingUnknown(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error { return inventory.MarkUnknown(next(w, r)) }
}

func decodeGenerate(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
	if header.Get(wire.HeaderJSONSize) != "" {
		return codec.Call{}, errBinary(v)
	}
	return codec.DecodeGenerate(v, body)
}

func decodePredict(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
	if header.Get(wire.HeaderJSONSize) != "" {
		return codec.Call{}, errBinary(v) // It would be taken for a raw file.
	}
	return codec.DecodePredict(v, header.Get("Content-Type"), body)
}

func errBinary(v *spec.Version) error {
	return infer.Errorf(infer.Unsupported, "this route takes no binary tensors; send them to /v2/models/%s/infer", v.Model)
}

func (a *api) answerOnce(w http.ResponseWriter, r *http.Request, in decoded) error {
	raw := in.query.Get("output")
	if raw != "" {
		in.Outputs = []string{raw}
	}
	reply, err := a.Ingress.Do(r.Context(), in.Request)
	if err != nil {
		return err
	}
	noteCache(w, in, reply.Cached())
	if raw != "" {
		outputs, err := in.Body.Classified(in.Version, reply.Outputs)
		if err != nil {
			return err
		}
		return writeRaw(w, in.Version.Outputs, outputs, raw)
	}
	answer, err := in.EncodeAnswerApart(in.spare, reply)
	if err != nil {
		return err
	}
	return a.writeAnswer(w, r, in.Reservation, answer)
}

// noteCache says whether the model ran for an answer, if it has a cache.
func noteCache(w http.ResponseWriter, in decoded, cached bool) {
	if result := in.CacheResult(cached); result != "" {
		w.Header()[infer.HeaderCache] = []string{string(result)}
	}
}

// build passes a request whose body is in b to ingress. The version and the options come from its path, query and headers.
func (a *api) build(r *http.Request, b *buffer, incoming ingress.Incoming, decode decoder) (in decoded, err error) {
	if len(b.bytes) <= codec.MaxCopied || r.Header.Get(wire.HeaderJSONSize) == "" {
		in.spare = b.bytes[:0]
	}
	if r.URL.RawQuery != "" {
		in.query, err = parseQuery(r)
		if err != nil {
			return in, err
		}
	}
	incoming.Version, incoming.Reservation = cmp.Or(chi.URLParam(r, "version"), in.query.Get("version")), b.reservation
	in.Request, err = a.Ingress.Build(r.Context(), incoming, func(v *spec.Version) (ingress.Decoded, error) {
		options, err := readOptions(r, in.query)
		if err != nil {
			return ingress.Decoded{}, err
		}
		body, err := decode(v, r.Header, b.bytes)
		if err == nil && body.Form == codec.Predict {
			body.Exact, err = ingress.ParseSwitch("exact", in.query.Get("exact"))
		}
		return ingress.Decoded{Body: body, Options: options, Reserved: len(b.bytes)}, err
	})
	return in, err
}

func readOptions(r *http.Request, query url.Values) (ingress.Options, error) {
	// These spellings spare every request the allocation of a canonical key.
	options := ingress.Options{Owner: auth.FromContext(r.Context()).Holder(), TraceParent: r.Header.Get("Traceparent")}
	options.Cache = ingress.ParseCacheControl(r.Header[ingress.HeaderCacheControl]...)
	if options.TraceParent != "" {
		options.TraceState = strings.Join(r.Header["Tracestate"], ",")
	}
	options.AskedPriority = cmp.Or(query.Get("priority"), r.Header.Get(infer.HeaderPriority))
	if query == nil {
		return options, nil
	}
	var badParameters, badTimings, badTimeout error
	options.Parameters, badParameters = codec.QueryParameters(query)
	options.Timings, badTimings = ingress.ParseSwitch("timings", query.Get("timings"))
	options.Timeout, badTimeout = ingress.ParseDuration("timeout", query.Get("timeout"))
	return options, cmp.Or(badParameters, badTimings, badTimeout)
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
