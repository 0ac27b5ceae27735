package inventory

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/services/gateway/internal/inference"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Config describes the version that metadata does.
func (i Inventory) Config(ctx context.Context, name, version string) (*inference.ModelConfig, error) {
	_, versions, err := i.Addressed(ctx, name, version)
	if err != nil {
		return nil, err
	}
	v := versions[len(versions)-1]
	config := &inference.ModelConfig{
		Name: v.Model, Platform: Platform(v), Backend: cmp.Or(backend(v), shippedBackend(v)),
		ModelTransactionPolicy: &inference.ModelTransactionPolicy{Decoupled: v.CanStream()},
	}
	if v.Cache != nil {
		config.ResponseCache = &inference.ModelResponseCache{Enable: true}
	}
	rows, skipped := i.maxRows(ctx, i.mesh.Reports(), v), 0
	if rows > 0 && hasBatchDimension(v) {
		config.MaxBatchSize, skipped = int32(min(rows, math.MaxInt32)), 1
	}
	for _, info := range v.Inputs {
		config.Input = append(config.Input, &inference.ModelInput{
			Name: info.Name, DataType: dataType(info.Datatype), Format: format(v, info.Name), Dims: Dims(info.Shape[skipped:]), Optional: info.Optional,
		})
	}
	for _, info := range v.Outputs {
		config.Output = append(config.Output,
			&inference.ModelOutput{Name: info.Name, DataType: dataType(info.Datatype), Dims: Dims(info.Shape[skipped:])})
	}
	switch {
	case v.Ensemble != nil:
		config.SchedulingChoice = &inference.ModelConfig_EnsembleScheduling{EnsembleScheduling: i.ensembling(ctx, v)}
	case v.Sequence != nil:
		config.SchedulingChoice = &inference.ModelConfig_SequenceBatching{SequenceBatching: &inference.ModelSequenceBatching{
			MaxSequenceIdleMicroseconds: uint64(v.Sequence.Idle.Microseconds()),
		}}
	case config.MaxBatchSize > 0 && v.Batch != nil && (!v.TakesLists() || v.Triton.Merges):
		config.SchedulingChoice = &inference.ModelConfig_DynamicBatching{DynamicBatching: &inference.ModelDynamicBatching{
			MaxQueueDelayMicroseconds: uint64(v.Batch.MaxWait.Microseconds()), PreserveOrdering: v.Ordered,
			PriorityLevels: uint64(v.Levels().Count), DefaultPriorityLevel: uint64(v.Levels().Default),
		}}
	}
	return config, nil
}

// Platform is a version's runtime, in Triton's spelling if the version comes from there.
func Platform(v *spec.Version) string {
	if name := shippedBackend(v); name != "" {
		return cmp.Or(map[string]string{"pytorch": "pytorch_libtorch"}[name], name)
	}
	if v.Triton != nil && v.Runtime == spec.RuntimeONNX {
		return "onnxruntime_onnx"
	}
	if v.TakesLists() {
		return backend(v)
	}
	return string(v.Runtime)
}

func backend(v *spec.Version) string {
	return map[spec.Runtime]string{spec.RuntimeONNX: "onnxruntime", spec.RuntimePython: "python", spec.RuntimeTritonPython: "python"}[v.Runtime]
}

// shippedBackend names the backend that a runtime of jetinfer's stands in for, if the version comes from such a config.
func shippedBackend(v *spec.Version) string {
	if v.Triton == nil {
		return ""
	}
	return map[spec.Runtime]string{"triton_pytorch": "pytorch", "triton_fil": "fil", spec.RuntimeEngine: "vllm"}[v.Runtime]
}

func format(v *spec.Version, input string) inference.ModelInput_Format {
	if v.Triton == nil {
		return inference.ModelInput_FORMAT_NONE
	}
	return inference.ModelInput_Format(inference.ModelInput_Format_value[v.Triton.Formats[input]])
}

// maxRows is how many rows a version computes at once, and 0 if it takes requests whole.
// An ensemble has what its config.pbtxt says, or else the least of its steps.
func (i Inventory) maxRows(ctx context.Context, reports []status.Report, v *spec.Version) int {
	if v.TakesLists() {
		return v.ListRows()
	}
	if v.Runtime == spec.RuntimeONNX && v.Sequence != nil && v.Triton != nil {
		return v.Triton.MaxBatchSize // It has no batches, but clients learn from this that they must send a row.
	}
	if v.Ensemble == nil {
		if v.Batch == nil || v.Batch.Probe && failedProbe(reports, v) {
			return 0
		}
		return v.Batch.MaxRows
	}
	if v.Triton != nil {
		return v.Triton.MaxBatchSize
	}
	var rows []int
	for _, step := range v.ModelSteps() {
		member, ok := i.member(ctx, step)
		if !ok {
			return 0
		}
		rows = append(rows, i.maxRows(ctx, reports, member))
	}
	if len(rows) == 0 {
		return 0
	}
	return slices.Min(rows)
}

func failedProbe(reports []status.Report, v *spec.Version) bool {
	return slices.ContainsFunc(reports, func(report status.Report) bool {
		revision, ok := report.Revision(v)
		return ok && revision.State == status.Serving && !revision.Batches
	})
}

// member returns the version of a step that metadata describes, where Resolve would draw one.
func (i Inventory) member(ctx context.Context, step spec.Step) (*spec.Version, bool) {
	model, err := i.catalog.Model(infer.WithAllowance(ctx, infer.Allowance{}), step.Model) // A key's limits do not hold for steps.
	if err != nil {
		return nil, false
	}
	defaults := model.Defaults()
	v, err := model.Version(cmp.Or(step.Version, defaults[len(defaults)-1].Number))
	return v, err == nil
}

// hasBatchDimension reports whether dims can leave out dimension 0. An input must keep another, or perf_analyzer finds no shape for it.
func hasBatchDimension(v *spec.Version) bool {
	lacksRows := func(info tensor.Info) bool { return info.AnyRank || !info.HasRows() }
	return !slices.ContainsFunc(v.Outputs, lacksRows) &&
		!slices.ContainsFunc(v.Inputs, func(info tensor.Info) bool { return lacksRows(info) || len(info.Shape) == 1 })
}

// ensembling leaves out combines, which Triton has no word for. Their outputs appear as the sources of other steps.
func (i Inventory) ensembling(ctx context.Context, v *spec.Version) *inference.ModelEnsembling {
	// In Triton, a tensor that leaves the ensemble goes by the output's name throughout.
	renamed := map[string]string{}
	for _, output := range slices.Backward(v.Outputs) {
		if source := v.Ensemble.From[output.Name]; !slices.ContainsFunc(v.Inputs, func(in tensor.Info) bool { return in.Name == source }) {
			renamed[source] = output.Name
		}
	}
	ensembling := &inference.ModelEnsembling{}
	for _, step := range v.ModelSteps() {
		described := &inference.ModelEnsembling_Step{
			ModelName: step.Model, ModelVersion: int64(cmp.Or(step.Version, -1)), InputMap: map[string]string{}, OutputMap: map[string]string{},
		}
		for input, source := range step.Inputs {
			described.InputMap[input] = cmp.Or(renamed[source], source)
		}
		if member, ok := i.member(ctx, step); ok {
			for _, output := range member.Outputs {
				source := step.Name + "." + output.Name
				described.OutputMap[output.Name] = cmp.Or(renamed[source], source)
			}
		}
		ensembling.Step = append(ensembling.Step, described)
	}
	return ensembling
}

func dataType(datatype tensor.Datatype) inference.DataType {
	if datatype == tensor.Bytes {
		return inference.DataType_TYPE_STRING
	}
	return inference.DataType(inference.DataType_value["TYPE_"+datatype.String()])
}

// Dims is a shape as messages hold it.
func Dims(shape tensor.Shape) []int64 {
	dims := make([]int64, len(shape))
	for i, dim := range shape {
		dims[i] = int64(dim)
	}
	return dims
}
