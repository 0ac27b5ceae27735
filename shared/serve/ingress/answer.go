package ingress

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// AppendAnswer writes a response as JSON, in the form of the body that asked for it.
func (r Request) AppendAnswer(buf []byte, reply infer.Reply) ([]byte, error) {
	outputs, err := r.Body.Classified(r.Version, reply.Outputs)
	if err != nil {
		return buf, err
	}
	r.Body.Report = reply.Report
	return codec.AppendAnswer(buf, r.Body, r.Version.Model, r.AnsweredBy(reply), outputs)
}

// EncodeAnswer is AppendAnswer with the binary tensors that the body asked for. It overwrites spare.
func (r Request) EncodeAnswer(spare []byte, reply infer.Reply) (codec.Answer, error) {
	outputs, err := r.Body.Classified(r.Version, reply.Outputs)
	if err != nil {
		return codec.Answer{}, err
	}
	r.Body.Report = reply.Report
	return codec.EncodeAnswer(spare, r.Body, r.Version.Model, r.AnsweredBy(reply), outputs)
}

// AnsweredBy is the number of the version that gave a reply. That is the request's own, unless the reply names another.
func (r Request) AnsweredBy(reply infer.Reply) int {
	if reply.Report != nil && reply.Report.Version != 0 {
		return reply.Report.Version
	}
	return r.Version.Number
}

// TaskAnswer is a task's result as the JSON that predict would have given.
func TaskAnswer(ctx context.Context, t task.Task) ([]byte, error) {
	reply, err := t.Reply(ctx)
	if err != nil {
		return nil, err
	}
	return codec.AppendAnswer(nil, codec.Call{OutputInfos: t.OutputInfos(ctx), Report: reply.Report}, t.Model, t.Version, reply.Outputs)
}
