package inventory

import (
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

const (
	// storeTimeout bounds the write to the registry, and loadTimeout the wait for a replica.
	storeTimeout = 10 * time.Second
	loadTimeout  = 30 * time.Minute
	loadPoll     = 25 * time.Millisecond
	// reportLag is how long the reports may still show a replica or an agent as it was before a load.
	reportLag = 2 * time.Second
)

// ErrLocked refuses a load or an unload on a gateway that others can reach, and that cannot tell an operator from them.
var ErrLocked = infer.Errorf(infer.Forbidden, "this gateway is open to anyone, so it loads and unloads no model; start it with --keys, or with --allow-unload")

// Load brings back a model that was unloaded, with its steps, and returns once all its versions are ready.
// It gives up when stopping closes, though the replicas go on.
func (i Inventory) Load(ctx context.Context, name string, parameters map[string]any, stopping <-chan struct{}) error {
	if err := auth.FromContext(ctx).PermitUnload(); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if key == "config" || strings.HasPrefix(key, "file:") {
			return infer.Errorf(infer.Unsupported,
				"the parameter %.200q is not supported: a load takes a model as the mesh holds it; change its config or files with `jetinfer push`", key)
		}
	}
	if err := refuseOthers(parameters); err != nil {
		return err
	}
	storing, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	if err := i.catalog.Load(storing, name); err != nil {
		return err
	}
	for began := time.Now(); ; {
		model, err := i.catalog.Model(ctx, name)
		if err != nil {
			return err
		}
		unready, waited := i.checkAllReady(ctx, model), time.Since(began)
		if unready == nil || waited > loadTimeout || waited > reportLag && !i.isLoading(model) {
			return unready
		}
		select {
		case <-stopping:
			return infer.Errorf(infer.Unavailable, "the gateway is shutting down; model %q goes on loading", name)
		default:
		}
		if err := broker.Sleep(ctx, loadPoll); err != nil {
			return err
		}
	}
}

func (i Inventory) checkAllReady(ctx context.Context, model *spec.Model) error {
	for _, v := range model.Versions {
		if err := i.mesh.CheckReady(ctx, v); err != nil {
			return err
		}
	}
	return nil
}

// isLoading reports whether some replica is on its way to serving a version of the model, or of a step.
func (i Inventory) isLoading(model *spec.Model) bool {
	reports, state := i.mesh.Reports(), i.catalog.State()
	return slices.ContainsFunc(status.CallGraph{Lookup: state.Model}.Reached(model.Name), func(name string) bool {
		reached, found := state.Model(name)
		return found && !i.catalog.Unloaded()[name] &&
			slices.ContainsFunc(reached.Versions, func(v *spec.Version) bool { return status.FindObstacle(reports, v) == status.StillLoading })
	})
}

// Unload returns once new calls are refused. As on Triton, replicas free the model afterwards, and the index shows when they have.
func (i Inventory) Unload(ctx context.Context, name string, parameters map[string]any) error {
	if err := auth.FromContext(ctx).PermitUnload(); err != nil {
		return err
	}
	const key = "unload_dependents"
	dependents, isBool := parameters[key].(bool)
	if parameters[key] != nil && !isBool {
		return infer.Errorf(infer.InvalidInput, "the parameter %q must be true or false", key)
	}
	if err := refuseOthers(parameters, key); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return i.catalog.Unload(ctx, name, dependents)
}

func refuseOthers(parameters map[string]any, known ...string) error {
	for _, key := range slices.Sorted(maps.Keys(parameters)) {
		if !slices.Contains(known, key) {
			return infer.Errorf(infer.InvalidInput, `there is no parameter %.200q; an unload takes "unload_dependents", and a load none`, key)
		}
	}
	return nil
}

// whyNotReady gives the state and the reason that the index has for a version which is not ready.
func (i Inventory) whyNotReady(v *spec.Version, err error) (state, reason string) {
	reports := i.mesh.Reports()
	switch unloaded := i.catalog.Unloaded()[v.Model]; {
	case unloaded && status.Holds(reports, v.Model):
		return "UNLOADING", "unloaded"
	case unloaded:
		return "UNAVAILABLE", "unloaded"
	case status.FindObstacle(reports, v) == status.StillLoading:
		return "LOADING", infer.AsError(err).Shortened().Message
	default:
		return "UNAVAILABLE", infer.AsError(err).Shortened().Message
	}
}
