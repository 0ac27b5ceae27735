package worker

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// askForCounts has the handler give the outputs that count tokens, even if the caller wants only others.
func (j *job) askForCounts() {
	v := j.target.Version
	for i := range v.Outputs {
		name := v.Outputs[i].Name
		if !v.CountsTokens(name) {
			continue
		}
		j.counts = true
		if len(j.Outputs) > 0 && !slices.Contains(j.Outputs, name) {
			j.Outputs, j.unasked = append(slices.Clip(j.Outputs), name), append(j.unasked, name)
		}
	}
}

// withUsage moves the counts into the reply's report and returns them. It takes out the outputs that only askForCounts wanted.
func (j *job) withUsage(reply infer.Reply) (infer.Reply, infer.Usage) {
	if !j.counts || len(reply.Outputs) == 0 {
		return reply, infer.Usage{}
	}
	var report infer.Report
	if reply.Report != nil {
		report = *reply.Report
	}
	report.Usage = j.target.Version.Usage(reply.Outputs)
	reply.Report = &report
	reply.Outputs = slices.DeleteFunc(slices.Clone(reply.Outputs), func(t tensor.Tensor) bool { return slices.Contains(j.unasked, t.Name) })
	return reply, report.Usage
}
