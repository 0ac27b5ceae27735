package batch

import (
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile/rowflow"
)

// TorchScript is the runtime of Triton's pytorch backend. Nothing shows whether its models keep rows apart, so only their configs can ask for merging.
const TorchScript spec.Runtime = "triton_pytorch"

// Decide returns the batching in effect for a version that is loaded from dir, or nil if each
// request must arrive whole. It logs the reason for anything less than the version's own Batch.
func Decide(ctx context.Context, v *spec.Version, dir string, runner infer.Runner, log *slog.Logger) *spec.Batch {
	if v.Batch == nil || v.TakesLists() && !v.Triton.Merges { // Such a model may count on lists of one.
		return nil
	}
	if reporter, ok := runner.(interface{ TakesProgress() bool }); ok && reporter.TakesProgress() {
		log.Info("requests will run one by one, because predict takes progress")
		return nil
	}
	if v.Runtime == TorchScript && !v.Triton.Merges {
		log.Info("requests will run one by one, because config.pbtxt has no dynamic_batching")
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
	merge := withLengths(v, file, log)
	if len(merge.Pad) > 0 && v.Runtime == spec.RuntimeONNX && v.GPU == nil && isLarge(file) {
		runs := max(v.Instances, infer.Concurrency(runner))
		merge.MaxPositions = positionsPerCPU * max(runtime.GOMAXPROCS(0)/runs, 1)
	}
	return merge
}

// positionsPerCPU is where merging stops paying for a large model: reading the weights is a twentieth of such a run.
// A longer one is slower for each position, as its values outgrow the CPU's caches, and keeps all of its callers waiting.
const positionsPerCPU = 512

// isLarge reports whether an ONNX model, which has been loaded from path, has spec.LargeWeights.
func isLarge(path string) bool {
	model, err := onnxfile.Read(path)
	if err != nil {
		return false
	}
	var size int64
	for _, name := range append(model.ExternalFiles, filepath.Base(path)) {
		if info, err := os.Stat(filepath.Join(filepath.Dir(path), filepath.FromSlash(name))); err == nil {
			size += info.Size()
		}
	}
	return size >= spec.LargeWeights
}

// withLengths returns v.Batch with Trim complete, or else without padding.
//
// An output's length is never inferred from runs: one that has equalled the input's length so far may be min(length, 8).
func withLengths(v *spec.Version, file string, log *slog.Logger) *spec.Batch {
	merge := *v.Batch
	if len(merge.Pad) == 0 {
		return &merge
	}
	merge.Trim = map[string][]int{}
	if v.Runtime == spec.RuntimeONNX {
		err := onnxfile.Inspect(file, func(file onnxfile.File) error {
			merge.Trim = namedLengths(v, file.Graph())
			return nil
		})
		if err != nil {
			log.Warn("reading the names of dimensions", "error", err)
			clear(merge.Trim)
		}
	}
	maps.Copy(merge.Trim, v.Batch.Trim)
	if output, found := outputOfUnknownLength(v, merge.Trim); found {
		log.Warn("only requests of one length will share a run, because an output's true length is not known; "+
			"list the dimensions that have the inputs' length under `batch.trim` in model.yaml", "output", output.Name, "shape", output.Shape)
		merge.Pad, merge.Trim = nil, nil
	}
	return &merge
}

// outputOfUnknownLength finds an output whose shape may depend on the padded length in a way that trim does not give.
func outputOfUnknownLength(v *spec.Version, trim map[string][]int) (tensor.Info, bool) {
	for _, info := range v.Outputs {
		if _, known := trim[info.Name]; !known && (info.AnyRank || slices.Contains(info.Shape[1:], -1)) {
			return info, true
		}
	}
	return tensor.Info{}, false
}

// namedLengths is Trim for the outputs whose dynamic dimensions are all named after dimensions of the inputs.
func namedLengths(v *spec.Version, graph onnxfile.Graph) map[string][]int {
	inputs, outputs := graph.DimensionNames()
	follows := followsLength(v, inputs)
	trim := map[string][]int{}
	for _, info := range v.Outputs {
		names := outputs[info.Name]
		known := v.Reshapes.Outputs[info.Name] == nil && len(names) == len(info.Shape)
		var axes []int
		for axis := 1; known && axis < len(names); axis++ {
			if info.Shape[axis] != -1 {
				continue
			}
			var padded bool
			padded, known = follows[names[axis]]
			if padded {
				axes = append(axes, axis)
			}
		}
		if known {
			trim[info.Name] = axes
		}
	}
	return trim
}

// followsLength says, for each name of an input's dimension, whether that is the padded one. It leaves
// out a name that also stands for another dimension, as a placeholder such as "?" does.
func followsLength(v *spec.Version, inputs map[string][]string) map[string]bool {
	follows, ambiguous := map[string]bool{}, []string{""}
	for _, info := range v.Inputs {
		_, pads := v.Batch.Pad[info.Name]
		for axis, name := range inputs[info.Name] {
			padded := pads && axis == 1
			if earlier, seen := follows[name]; axis == 0 || seen && earlier != padded || v.Reshapes.Inputs[info.Name] != nil {
				ambiguous = append(ambiguous, name)
			}
			follows[name] = padded
		}
	}
	for _, name := range ambiguous {
		delete(follows, name)
	}
	return follows
}
