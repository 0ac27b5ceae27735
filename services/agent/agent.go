// Package agent is the service that starts and drains replicas on its host, for the models that have `scale`.
// Of the agents that offer to run a model, the oldest plans for all, and each carries out its own part.
package agent

import (
	"context"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/serve/natsapi"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica/checkout"
)

// DefaultScaleDownAfter is Config.ScaleDownAfter unless the operator says otherwise.
const DefaultScaleDownAfter = 2 * time.Minute

// Config sets up one agent.
type Config struct {
	node.Config
	// Names are the models to scale. Empty means all that have `scale`.
	Names []string
	// ScaleDownAfter is how long fewer replicas must have been enough before any is stopped.
	ScaleDownAfter time.Duration
	// Replica makes the command that runs this program as one replica, with exec.CommandContext.
	Replica func(ctx context.Context, model *spec.Model) *exec.Cmd
	// Embedded is for an agent in one process with the three hosting services. It waits for them before it counts
	// replicas, and starts each new revision once even if nobody calls it, so that a failure to load shows at once.
	Embedded bool
	// Health is the host:port on which probes are answered, and empty for none.
	Health string
}

type agent struct {
	*node.Node
	config  Config
	mesh    *monitor.Monitor
	natsAPI *natsapi.Server
	// claimer only looks at tasks.
	claimer *task.Claimer
	// gpus opens NVML once a model needs a GPU.
	gpus   func() *gpu.Host
	fleets map[string]*fleet
	// stopping counts the replicas that are draining.
	stopping sync.WaitGroup
}

// Run scales until ctx ends, and then drains its replicas.
func Run(ctx context.Context, config Config) error {
	if config.ScaleDownAfter < 0 {
		return fmt.Errorf("--scale-down-after is %v; it must not be negative", config.ScaleDownAfter)
	}
	for _, name := range config.Names {
		if err := spec.CheckName(name); err != nil {
			return err
		}
	}
	health, err := node.ServeHealth(config.Health, config.Log)
	if err != nil {
		return err
	}
	defer health.Close()
	n, err := node.Join(ctx, config.Config, status.Agent, config.Names)
	if err != nil {
		return err
	}
	defer n.Close()
	n.Go(checkout.New(n.Catalog, n.Log).Prune) // A model that has scaled to zero has no replica to do that.
	a := &agent{Node: n, config: config, gpus: sync.OnceValue(gpu.Open), fleets: map[string]*fleet{}}
	a.mesh, err = monitor.New(n)
	if err != nil {
		return err
	}
	a.claimer, err = n.Tasks.NewClaimer(n.Announcer.ID())
	if err != nil {
		return err
	}
	defer a.claimer.Close()
	a.natsAPI = natsapi.New(n)
	defer a.drain()
	health.Watch(n, nil)
	if !config.Embedded {
		a.warnOfUnscaled(ctx)
	}
	for pause := status.RollCallTime; broker.Sleep(ctx, pause) == nil; pause = monitor.Interval {
		a.followCatalog()
		if reports := a.mesh.Reports(); a.seesMesh(reports) {
			a.scale(ctx, reports)
		}
	}
	return nil
}

func (a *agent) warnOfUnscaled(ctx context.Context) {
	for _, name := range a.config.Names {
		if model, err := a.Catalog.Model(ctx, name); err != nil {
			a.Log.Warn("waiting for the model to be pushed", "model", name, "reason", err)
		} else if !model.Scaled() {
			a.Log.Warn("waiting for the model to be pushed with `scale` in its model.yaml", "model", name)
		}
	}
	a.Log.Info("starting and stopping replicas on this host for models with `scale`")
}

// followCatalog keeps a fleet for each scaled model, and admits its NATS callers, for whom there may be no other NATS API.
func (a *agent) followCatalog() {
	wanted := map[string]*spec.Model{}
	for _, model := range a.Catalog.Models() {
		if model.Scaled() && (len(a.config.Names) == 0 || slices.Contains(a.config.Names, model.Name)) {
			wanted[model.Name] = model
		}
	}
	maps.DeleteFunc(a.fleets, func(name string, f *fleet) bool {
		if model := wanted[name]; model != nil && model.Service() == f.model.Service() {
			return false
		}
		a.natsAPI.Shut(name)
		f.stopAll()
		return true
	})
	for name, model := range wanted {
		if a.fleets[name] == nil {
			a.fleets[name] = &fleet{agent: a, log: a.Log.With("model", name)}
		}
		a.fleets[name].model = model
		if err := a.natsAPI.Open(name); err != nil {
			a.Log.Error("cannot admit NATS callers", "model", name, "error", err)
		}
	}
}

// seesMesh is false while missing reports would be taken for missing replicas.
func (a *agent) seesMesh(reports []status.Report) bool {
	own := slices.IndexFunc(reports, func(r status.Report) bool { return r.ID == a.Announcer.ID() })
	if own < 0 || !a.Conn.Connected() || a.Conn.Epoch() > 0 && a.Conn.Age() < 3*monitor.Interval {
		return false
	}
	missing := func(service spec.Service) bool {
		return !slices.ContainsFunc(reports, func(r status.Report) bool {
			return r.Service == service && r.Host == reports[own].Host && r.PID == os.Getpid()
		})
	}
	return !a.config.Embedded || !slices.ContainsFunc([]spec.Service{spec.ServiceModel, spec.ServicePreprocess, spec.ServiceEnsemble}, missing)
}

// drain answers the callers that it admitted, and stops ensembles before the models that they call.
func (a *agent) drain() {
	a.Announcer.SetDraining()
	a.natsAPI.Close()
	for _, ensembles := range []bool{true, false} {
		for _, f := range a.fleets {
			if (f.model.Service() == spec.ServiceEnsemble) == ensembles {
				f.stopAll()
			}
		}
		a.stopping.Wait()
	}
}
