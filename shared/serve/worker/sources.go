package worker

import "github.com/jetinfer/jetinfer/shared/core/infer"

// withSources tells a cache which revision has answered. Only the replica knows that, since it switches to a push in its own time.
// A handler that follows pins by itself names its revision itself.
func (j *job) withSources(reply infer.Reply) infer.Reply {
	if !reply.Final || reply.Err != nil || !j.WantsSources() || j.target.AnyRevision {
		return reply
	}
	var report infer.Report
	if reply.Report != nil {
		report = *reply.Report
	}
	v := j.target.Version
	report.Sources = report.Sources.With(infer.Source{Model: v.Model, Revision: v.Revision})
	report.Sources.Fleeting = report.Sources.Fleeting || v.Sequence != nil
	if strays := j.target.StraySources; strays != nil {
		report.Sources = report.Sources.Plus(strays(j.began))
	}
	reply.Report = &report
	return reply
}
