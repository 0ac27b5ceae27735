// Package replica hosts models for a service: it loads what the registry holds,
// rolls over to new revisions, announces how that went, and drains.
package replica

import (
	"context"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/natsapi"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica/checkout"
	"github.com/jetinfer/jetinfer/shared/serve/worker"
)

// maxLoads bounds the revisions that one replica fetches and loads at once.
const maxLoads = 8

// Config is the configuration of every service that hosts models.
type Config struct {
	node.Config
	// Names are the models to host. Empty means all of the service, now and later.
	Names []string
	// BesideAgent leaves the models that may scale to zero to an agent.
	BesideAgent bool
	// Health is the host:port on which probes are answered, and empty for none.
	Health string
	// Group, unless nil, is joined by the replica.
	Group *Group
}

// Loader makes a version ready to work, from the folder that holds its files. ctx
// bounds only the loading. unload is called once the target has ended its last job.
type Loader func(ctx context.Context, n *node.Node, v *spec.Version, dir string) (target *worker.Target, unload func(), err error)

type replica struct {
	*node.Node
	service           spec.Service
	names             []string
	besideAgent       bool
	group             *Group
	load              Loader
	placer            Placer
	loads             chan struct{}
	natsAPI           *natsapi.Server
	claimer           *task.Claimer
	files             *checkout.Cache
	requests, replies *payload.Bucket
	hosts             map[string]*host
}

// Run hosts the service's models until ctx ends, and then drains.
func Run(ctx context.Context, config Config, service spec.Service, load Loader) error {
	return RunWithPlacer(ctx, config, service, load, nil)
}

// RunWithPlacer is Run for a service that places its revisions itself.
func RunWithPlacer(ctx context.Context, config Config, service spec.Service, load Loader, placer Placer) error {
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
	n, err := node.Join(ctx, config.Config, service, config.Names)
	if err != nil {
		return err
	}
	defer n.Close()
	r := &replica{
		Node: n, service: service, names: config.Names, besideAgent: config.BesideAgent, group: config.Group, load: load, placer: placer,
		loads: make(chan struct{}, maxLoads), natsAPI: natsapi.New(n), files: checkout.New(n.Catalog, n.Log), hosts: map[string]*host{},
		requests: payload.NewBucket(n.Conn, wire.RequestsBucket()), replies: payload.NewBucket(n.Conn, wire.RepliesBucket()),
	}
	r.claimer, err = n.Tasks.NewClaimer(n.Announcer.ID())
	if err != nil {
		r.natsAPI.Close()
		return err
	}
	defer r.claimer.Close()
	if placer != nil {
		placer.Start(n)
	}
	n.Go(r.files.Prune)
	defer r.drain()
	if err := r.checkNames(ctx); err != nil {
		return err
	}
	health.Watch(n, r.checkReady)
	for {
		records, outdated := r.Catalog.Records()
		r.follow(records)
		select {
		case <-outdated:
		case <-ctx.Done():
			return nil
		}
	}
}

func (r *replica) checkNames(ctx context.Context) error {
	for _, name := range r.names {
		if model, err := r.Catalog.Model(ctx, name); err != nil {
			r.Log.Warn("waiting for the model to be pushed", "model", name, "reason", err)
		} else if model.Service() != r.service {
			return fmt.Errorf("model %q belongs to another service; start it with `%s`", name, status.StartCommand(model.Service(), name))
		}
	}
	return nil
}

// follow tells each model's host what it should have now.
func (r *replica) follow(records map[string]registry.Record) {
	var skips []string
	var sequence uint64
	for name, record := range records {
		sequence = max(sequence, record.Sequence())
		if slices.ContainsFunc(record.States(), r.skips) {
			skips = append(skips, name)
		}
		if r.hosts[name] == nil && len(r.own(record).States()) > 0 {
			r.hosts[name] = startHost(r, name)
			r.group.add(r.hosts[name])
		}
	}
	r.Announcer.SetRegistry(sequence, skips)
	for name, h := range r.hosts {
		h.update(r.own(records[name]))
	}
}

// own returns the part of a record that is this replica's to host.
func (r *replica) own(record registry.Record) registry.Record {
	for _, model := range []**spec.Model{&record.Active, &record.Staged} {
		if m := *model; m != nil && (m.Service() != r.service || r.skips(m) || len(r.names) > 0 && !slices.Contains(r.names, m.Name)) {
			*model = nil
		}
	}
	return record
}

func (r *replica) skips(m *spec.Model) bool { return r.besideAgent && m.ScalesToZero() }
