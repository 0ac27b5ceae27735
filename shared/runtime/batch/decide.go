package batch

import (
	"context"
	"log/slog"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/rowflow"
)

// Decide returns the batching in effect for a version that is loaded from dir, or nil if each
// request must arrive whole. It logs the reason for anything less than the version's own Batch.
func Decide(ctx context.Context, v *spec.Version, dir string, runner infer.Runner, log *slog.Logger) *spec.Batch {
	if v.Batch == nil {
		return nil
	}
	if reporter, ok := runner.(interface{ TakesProgress() bool }); ok && reporter.TakesProgress() {
		log.Info("requests will run one by one, because predict takes progress")
		return nil
	}
	file := filepath.Join(dir, filepath.FromSlash(v.Entry))
	var doubt error
	if v.Runtime == spec.RuntimeONNX && v.Batch.MaxRows > 1 {
		doubt = rowflow.Check(file, spec.Inside(v.Inputs, v.Reshapes.Inputs), v.Outputs)
	}
	if doubt == nil && v.Batch.Probe {
		doubt = Probe(ctx, v, runner)
	}
	switch {
	case doubt == nil:
	case v.BatchNeedsProof():
		log.Info("requests will run one by one; set `batch` in model.yaml to decide yourself", "reason", doubt)
		return nil
	default:
		log.Warn("requests are merged as the model's settings ask, but an answer may depend on other callers' rows; "+
			"`batch: false` prevents that", "reason", doubt)
	}
	return withLengths(v, file, log)
}
