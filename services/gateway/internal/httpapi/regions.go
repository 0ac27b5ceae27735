package httpapi

import (
	"net/http"
	"net/url"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/services/gateway/internal/regions"
	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	systemMemoryPath = "/v2/systemsharedmemory"
	cudaMemoryPath   = "/v2/cudasharedmemory"
)

// inferV2 is the one route whose tensors may be in shared memory.
func (a *api) inferV2(w http.ResponseWriter, r *http.Request, b *buffer) error {
	memory := a.options.Regions.For(auth.FromContext(r.Context()).Holder(), a.Ingress.Budget, b.reservation)
	return a.inferWith(w, r, b, once, func(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
		return codec.DecodeWithRegions(v, header.Get(wire.HeaderJSONSize), body, memory)
	})
}

// regionOf gives the caller, and the name of the region in the path if it has one.
func regionOf(r *http.Request) (holder, name string) {
	name = chi.URLParam(r, "region")
	if r.URL.RawPath != "" { // The router has then matched the path as it was sent.
		name, _ = url.PathUnescape(name) // The server has refused a malformed one.
	}
	return auth.FromContext(r.Context()).Holder(), name
}

func (a *api) registerRegion(w http.ResponseWriter, r *http.Request, b *buffer) error {
	request, err := codec.DecodeRegistration(b.bytes)
	if err != nil {
		return err
	}
	holder, name := regionOf(r)
	return answerDone(w, a.options.Regions.Register(holder, name, request))
}

func (a *api) unregisterRegions(w http.ResponseWriter, r *http.Request) error {
	return answerDone(w, a.options.Regions.Unregister(regionOf(r)))
}

func (a *api) regionStatus(w http.ResponseWriter, r *http.Request) error {
	found, err := a.options.Regions.Status(regionOf(r))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, found)
}

// unregisterCUDA has nothing to do. Triton's examples and perf_analyzer clear both kinds of region before they use either.
func (a *api) unregisterCUDA(w http.ResponseWriter, _ *http.Request) error {
	return answerDone(w, a.options.Regions.Check())
}

func (a *api) cudaStatus(w http.ResponseWriter, _ *http.Request) error {
	if err := a.options.Regions.Check(); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, []regions.Region{})
}
