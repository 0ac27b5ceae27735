package httpapi

import (
	"net/http"
	"slices"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inventory"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

type modelMetadata struct {
	Name     string        `json:"name"`
	Versions []string      `json:"versions"`
	Platform string        `json:"platform"`
	Inputs   []tensor.Info `json:"inputs"`
	Outputs  []tensor.Info `json:"outputs"`
}

func describe(model *spec.Model, v *spec.Version) modelMetadata {
	return modelMetadata{Name: model.Name, Versions: model.VersionNames(), Platform: string(v.Runtime), Inputs: v.Inputs, Outputs: v.Outputs}
}

// describeV2 gives the highest of the versions, as Triton's clients know it.
func describeV2(model *spec.Model, versions []*spec.Version) modelMetadata {
	v := versions[len(versions)-1]
	metadata := describe(model, v)
	metadata.Platform = inventory.Platform(v)
	return metadata
}

func (a *api) serverMetadata(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]any{"name": a.options.ServerName, "version": wire.Release, "extensions": codec.Extensions(a.options.Regions != nil)})
}

func serverLive(w http.ResponseWriter, _ *http.Request) error {
	return writeJSON(w, http.StatusOK, map[string]bool{"live": true})
}

// serverReady leaves the models out of it: one that has no replica must not take the gateway out of service.
func (a *api) serverReady(w http.ResponseWriter, _ *http.Request) error {
	if !a.Conn.Connected() {
		return infer.Errorf(infer.Unavailable, "the gateway has lost the broker")
	}
	if a.Conn.DiskFull() {
		return infer.Errorf(infer.Unavailable, "%v", broker.ErrDiskFull)
	}
	return writeJSON(w, http.StatusOK, map[string]bool{"ready": true})
}

func (a *api) modelMetadata(w http.ResponseWriter, r *http.Request) error {
	model, versions, err := a.addressed(r)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, describeV2(model, versions))
}

// allStatistics shares its path with the metadata of a model named "stats". Their keys differ, so one answer serves both callers.
func (a *api) allStatistics(w http.ResponseWriter, r *http.Request) error {
	models := a.Catalog.Models()
	named := slices.IndexFunc(models, func(model *spec.Model) bool { return model.Name == "stats" })
	if named < 0 {
		return a.modelStatistics(w, r)
	}
	statistics, err := a.inventory().Statistics(r.Context(), "", "")
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, struct {
		modelMetadata
		Statistics any `json:"model_stats"`
	}{describeV2(models[named], models[named].Defaults()), messageJSON(statistics.ProtoReflect())["model_stats"]})
}

func (a *api) modelReady(w http.ResponseWriter, r *http.Request) error {
	name := chi.URLParam(r, "name")
	if err := a.inventory().CheckReady(r.Context(), name, chi.URLParam(r, "version")); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"name": name, "ready": true})
}

// addressed returns the model in the path, and the versions that a call to that path may reach.
func (a *api) addressed(r *http.Request) (*spec.Model, []*spec.Version, error) {
	return a.inventory().Addressed(r.Context(), chi.URLParam(r, "name"), chi.URLParam(r, "version"))
}
