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
	"github.com/jetinfer/jetinfer/shared/serve/call"
)

type decoder func(v *spec.Version, header http.Header, body []byte) (codec.Call, error)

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
	hold  *call.Hold
}

// answerer calls the model and writes what comes back.
type answerer func(w http.ResponseWriter, r *http.Request, in decoded) error

func (a *api) inferV2(w http.ResponseWriter, r *http.Request) error {
	return inventory.MarkUnknown(a.infer(w, r, decodeV2, a.answerOnce))
}

func (a *api) generate(w http.ResponseWriter, r *http.Request) error {
	return a.infer(w, r, decodeGenerate, a.answerOnce)
}

func (a *api) generateStream(w http.ResponseWriter, r *http.Request) error {
	return a.infer(w, r, decodeGenerate, a.answerEvents)
}

func (a *api) predict(w http.ResponseWriter, r *http.Request) error {
	if wantsEvents(r) {
		return a.infer(w, r, decodePredict, a.answerEvents)
	}
	return a.infer(w, r, decodePredict, a.answerOnce)
}

func decodeV2(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
	if jsonSize := header.Get(wire.HeaderJSONSize); jsonSize != "" {
		return codec.DecodeBinary(v, jsonSize, body)
	}
	return codec.DecodeV2(v, body)
}

func decodeGenerate(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
	if err := refuseBinary(v, header); err != nil {
		return codec.Call{}, err
	}
	return codec.DecodeGenerate(v, body)
}

func decodePredict(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
	if err := refuseBinary(v, header); err != nil {
		return codec.Call{}, err
	}
	return codec.DecodePredict(v, header.Get("Content-Type"), body)
}

// refuseBinary keeps a binary V2 body from being taken for a raw file.
func refuseBinary(v *spec.Version, header http.Header) error {
	if header.Get(wire.HeaderJSONSize) != "" {
		return infer.Errorf(infer.Unsupported, "this route takes no binary tensors; send them to /v2/models/%s/infer", v.Model)
	}
	return nil
}

func (a *api) infer(w http.ResponseWriter, r *http.Request, decode decoder, answer answerer) error {
	b, err := a.readBody(w, r)
	defer a.release(b)
	if err != nil {
		return err
	}
	in, err := a.decode(r, b, decode)
	if err != nil {
		return a.Caller.Refuse(in.version, err)
	}
	in.spare = b.bytes[:0]
	return answer(w, r, in)
}

func (a *api) answerOnce(w http.ResponseWriter, r *http.Request, in decoded) error {
	raw := in.query.Get("output")
	if raw != "" {
		in.request.Outputs = []string{raw}
	}
	reply, err := a.Caller.Do(r.Context(), in.hold, in.version, in.request)
	if err != nil {
		return err
	}
	if raw != "" {
		outputs, err := in.body.Classified(in.version, reply.Outputs)
		if err != nil {
			return err
		}
		return writeRaw(w, in.version.Outputs, outputs, raw)
	}
	answer, err := call.EncodeAnswer(in.spare, in.body, in.version, reply)
	if err != nil {
		return err
	}
	return a.writeAnswer(w, r, in.hold, answer)
}

func (a *api) decode(r *http.Request, b *buffer, decode decoder) (decoded, error) {
	in, options, err := a.address(r, chi.URLParam(r, "name"))
	if err != nil {
		return in, err
	}
	if in.body, err = decode(in.version, r.Header, b.bytes); err != nil {
		return in, err
	}
	in.hold = b.hold
	if err = in.hold.Unpacked(len(b.bytes), in.body.Inputs); err != nil {
		return in, err
	}
	in.request, err = options.Request(in.body)
	return in, err
}

// address reads all of a request but its body.
func (a *api) address(r *http.Request, model string) (in decoded, options call.Options, err error) {
	options.Owner = auth.FromContext(r.Context()).Holder()
	// These spellings spare every request the allocation of a canonical key.
	if options.TraceParent = r.Header.Get("Traceparent"); options.TraceParent != "" {
		options.TraceState = strings.Join(r.Header["Tracestate"], ",")
	}
	if r.URL.RawQuery != "" {
		if in.query, err = parseQuery(r); err != nil {
			return in, options, err
		}
		if options.Parameters, err = codec.QueryParameters(in.query); err != nil {
			return in, options, err
		}
		if options.Timings, err = call.ParseSwitch("timings", in.query.Get("timings")); err != nil {
			return in, options, err
		}
		if options.Timeout, err = call.ParseDuration("timeout", in.query.Get("timeout")); err != nil {
			return in, options, err
		}
	}
	if in.asked, err = call.ParseVersion(cmp.Or(chi.URLParam(r, "version"), in.query.Get("version"))); err != nil {
		return in, options, err
	}
	in.version, err = a.Catalog.Resolve(r.Context(), model, in.asked)
	return in, options, err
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
