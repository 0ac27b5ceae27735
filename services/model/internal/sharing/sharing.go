// Package sharing lets models take turns on GPUs that have no room for all of them. Package gpu keeps
// the line for each device, across processes. This one loads and unloads a replica's revisions to match.
package sharing

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/serve/node"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

const reportInterval = time.Second

// Placer is the replica.Placer that puts revisions with `gpu` on a device.
type Placer struct {
	GPUs     *gpu.Host
	Runtimes load.List
}

// Start puts the devices into the replica's reports.
func (p *Placer) Start(n *node.Node) {
	if p.GPUs.Count() == 0 {
		return
	}
	n.Go(func(ctx context.Context) error {
		for {
			n.Announcer.SetGPUs(report(p.GPUs.Devices()))
			if broker.Sleep(ctx, reportInterval) != nil {
				return nil
			}
		}
	})
}

func report(devices []gpu.Device) []status.GPU {
	gpus := make([]status.GPU, len(devices))
	for i, d := range devices {
		holders := make([]status.GPUHolder, len(d.Holders))
		for j, h := range d.Holders {
			holders[j] = status.GPUHolder{Model: h.Model, Version: h.Version, Replica: h.Replica, Reserved: h.Reserved, Exclusive: h.Need.Exclusive}
		}
		gpus[i] = status.GPU{
			UUID: d.UUID, Name: d.Name, Host: d.Host, MemoryTotal: d.MemoryTotal, MemoryUsed: d.MemoryUsed,
			Utilization: d.Utilization, Power: d.Power, Temperature: d.Temperature, Holders: holders,
		}
	}
	return gpus
}

// Place returns when ctx ends, or with the reason why the revision did not load.
func (p *Placer) Place(ctx context.Context, r *replica.Revision) error {
	need := r.Version.GPU
	if need == nil {
		return r.KeepLoaded(ctx, "")
	}
	gpus := p.GPUs.Where(func(d gpu.Device) error { return p.Runtimes.Suits(r.Version, d.Capability) })
	err := gpus.CouldFit(*need)
	if err == nil {
		_, err = p.GPUs.CheckCUDA(ctx)
	}
	if err == nil {
		err = (&tenant{Revision: r, runtimes: p.Runtimes, gpus: gpus}).takeTurns(ctx)
		if !errors.Is(err, errNoGPU) {
			return err
		}
	} else if !need.Optional || ctx.Err() != nil {
		return err
	}
	level := slog.LevelWarn
	if p.GPUs.Count() == 0 {
		level = slog.LevelInfo // Every model of a Triton repository would warn.
	}
	r.Log.Log(ctx, level, "using the CPU, since the GPU is optional", "reason", err)
	return r.KeepLoaded(ctx, onCPU)
}

// newReservation tells meshes that share a host apart by when their registries were made.
func newReservation(ctx context.Context, gpus *gpu.Host, n *node.Node, v *spec.Version) (*gpu.Reservation, error) {
	registry, err := n.Conn.JS.Stream(ctx, wire.ModelsStream)
	if err != nil {
		return nil, fmt.Errorf("reading the registry: %w", err)
	}
	return gpus.NewReservation(gpu.Request{
		Model: v.Model, Version: v.Number, Replica: n.Announcer.ID(), Need: *v.GPU,
		Queue: fmt.Sprintf("%d/%s/%d/%s", registry.CachedInfo().Created.UnixNano(), v.Model, v.Number, v.Revision),
	}), nil
}
