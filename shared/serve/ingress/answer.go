package ingress

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

// EncodeAnswer writes a response in the form of the body that asked for it. It overwrites spare.
func (r Request) EncodeAnswer(spare []byte, reply infer.Reply) (codec.Answer, error) {
	answer, err := r.EncodeAnswerApart(spare, reply)
	return answer.Joined(), err
}

// EncodeAnswerApart is EncodeAnswer for an API that can write a body in pieces.
func (r Request) EncodeAnswerApart(spare []byte, reply infer.Reply) (codec.Answer, error) {
	outputs, err := r.Body.Classified(r.Version, reply.Outputs)
	if err != nil {
		return codec.Answer{}, err
	}
	r.Body.Report = reply.Report
	return codec.EncodeAnswerApart(spare, r.Body, r.Version.Model, r.AnsweredBy(reply), outputs)
}

// AnsweredBy is the number of the version that gave a reply. That is the request's own, unless the reply names another.
func (r Request) AnsweredBy(reply infer.Reply) int {
	if reply.Report != nil && reply.Report.Version != 0 {
		return reply.Report.Version
	}
	return r.Version.Number
}

// ResultForm is how a task's result is written.
type ResultForm uint8

const (
	// PlainResult is the JSON that predict would have given.
	PlainResult ResultForm = iota
	// ExactResult is the same with codec.Call.Exact.
	ExactResult
	// BinaryResult is a V2 answer with binary tensors.
	BinaryResult
)

// TaskAnswer is a task's result as a body.
func TaskAnswer(ctx context.Context, t task.Task, as ResultForm) (codec.Answer, error) {
	reply, err := t.Reply(ctx)
	if err != nil {
		return codec.Answer{}, err
	}
	form := codec.Call{Form: codec.V2, ID: t.ID, BinaryOutputs: true}
	if as != BinaryResult {
		form = codec.Call{OutputInfos: t.OutputInfos(ctx), Report: reply.Report, Exact: as == ExactResult}
		form.Typed, form.Single = t.Typed()
	} else if reply.Outputs, err = codec.Unboxed(reply.Outputs); err != nil {
		return codec.Answer{}, err
	}
	return codec.EncodeAnswer(nil, form, t.Model, t.Version, reply.Outputs)
}
