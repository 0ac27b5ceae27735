package replica

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/gpu"
)

const gpuReportInterval = time.Second

// GPUs is how a service loads the versions that have `gpu`.
type GPUs struct {
	Host *gpu.Host
	// Prepare does the slow work that needs no device, such as installing packages, before one is claimed.
	Prepare func(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) error
	// LoadOn returns the Loader for a device. Its unload must give the device's memory back.
	LoadOn func(uuid string) Loader
}

func (r *replica) reportGPUs(ctx context.Context) error {
	for {
		r.Announcer.SetGPUs(r.gpus.Host.Devices())
		if broker.Sleep(ctx, gpuReportInterval) != nil {
			return nil
		}
	}
}

// newClaim tells meshes that share a host apart by when their registries were made.
func (r *replica) newClaim(ctx context.Context, v *spec.Version) (*gpu.Claim, error) {
	registry, err := r.Conn.JS.Stream(ctx, "KV_"+wire.ModelsBucket().Bucket)
	if err != nil {
		return nil, fmt.Errorf("reading the registry: %w", err)
	}
	return r.gpus.Host.NewClaim(gpu.Request{
		Model: v.Model, Version: v.Number, Replica: r.Announcer.ID(), Need: *v.GPU,
		Queue: fmt.Sprintf("%d/%s/%d/%s", registry.CachedInfo().Created.UnixNano(), v.Model, v.Number, v.Revision),
	}), nil
}
