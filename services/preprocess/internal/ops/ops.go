// Package ops loads the built-in preprocessing operations.
package ops

import (
	"context"
	"fmt"
	"log/slog"
	"os"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/classify"
	"github.com/jetinfer/jetinfer/services/preprocess/internal/lookup"
	"github.com/jetinfer/jetinfer/services/preprocess/internal/pixels"
	"github.com/jetinfer/jetinfer/services/preprocess/internal/pool"
	"github.com/jetinfer/jetinfer/services/preprocess/internal/tokenize"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
)

// Runtime is the load.Runtime of the operations, in the service that has their code.
type Runtime struct{ modeldir.Operation }

// Prepare has nothing to do, since operations use no GPU.
func (Runtime) Prepare(context.Context, load.Request) error { return nil }

// Load implements load.Runtime.
func (Runtime) Load(ctx context.Context, r load.Request) ([]infer.Runner, error) {
	return r.Each(func(load.Device) (infer.Runner, error) { return Load(ctx, r.Version, r.Dir, r.Log) })
}

// Load returns one instance of a version whose runtime is preprocess. dir holds the
// version's files, and ctx bounds only the load. Batches must have passed v.CheckRequest.
func Load(ctx context.Context, v *spec.Version, dir string, log *slog.Logger) (infer.Runner, error) {
	operation, err := v.Operation()
	if err != nil {
		return nil, err
	}
	switch options := operation.(type) {
	case *spec.ImageOptions:
		return pixels.New(options), nil
	case *spec.ClassifyOptions:
		return classify.New(options, os.DirFS(dir))
	case *spec.PoolOptions:
		return pool.New(options), nil
	case *spec.HTTPOptions:
		return lookup.New(options, v.Outputs, os.Getenv, log.With("model", v.Model, "version", v.Number))
	case *spec.TokenizeOptions:
		return tokenize.Load(ctx, v, options, dir, log)
	default:
		return nil, fmt.Errorf("%v uses operation %q, which this replica cannot run", v, v.Op)
	}
}
