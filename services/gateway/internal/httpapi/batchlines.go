package httpapi

import (
	"cmp"
	"context"

	"github.com/jetinfer/jetinfer/services/gateway/internal/batchrun"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/format/openai"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// batchLines reads and answers a batch's lines as their endpoint does live calls. It is a batchrun.API.
type batchLines struct{ *api }

func (a *api) runBatches(ctx context.Context) error {
	return (&batchrun.Runner{Conn: a.Conn, Store: a.batches, Tasks: a.Tasks, API: batchLines{a}, Log: a.Log}).Run(ctx)
}

func (l batchLines) Target(ctx context.Context, order batches.Order, given string) (string, error) {
	ctx = infer.WithAllowance(ctx, order.Allowance)
	name, err := l.meshName(ctx, given)
	if err != nil {
		return "", err
	}
	model, err := l.Catalog.Model(ctx, name)
	if err != nil {
		return "", err
	}
	return name, checkAnswers(defaultVersion(model), order.Endpoint)
}

// checkAnswers spares a batch that would fail on every line.
func checkAnswers(v *spec.Version, endpoint string) error {
	switch {
	case v.Runtime == spec.RuntimeEngine:
		return nil
	case v.RunsOnce():
		return infer.Errorf(infer.Unsupported, "%v only streams or has sequences, so it takes no batches; call it live", v)
	case endpoint == openai.Embeddings.Path():
		return codec.CheckEmbeds(v)
	case endpoint == openai.Responses.Path():
		return infer.Errorf(infer.InvalidInput, "model %q is no engine, and only an engine answers %s", v.Model, endpoint)
	case openai.ChatInput(v) == "":
		return infer.Errorf(infer.InvalidInput, "model %q is no engine or chat model, so it does not answer %s", v.Model, endpoint)
	default:
		return nil
	}
}

func (l batchLines) Submit(ctx context.Context, order batches.Order, target string, body []byte, submit func(task.Submission) error) error {
	request, err := openai.Decode(order.Endpoint, body)
	if err != nil {
		return err
	}
	reservation := l.Ingress.Reserve(target, order.Owner)
	defer reservation.Release()
	incoming := ingress.Incoming{Model: target, Task: true, Reservation: reservation}
	in, err := l.Ingress.Build(infer.WithAllowance(ctx, order.Allowance), incoming, func(v *spec.Version) (ingress.Decoded, error) {
		call, err := l.fit(request, v, reservation)
		return ingress.Decoded{Body: call, Options: ingress.Options{Owner: order.Owner, Priority: infer.Low}}, err
	})
	if err != nil {
		return err
	}
	return submit(in.Submission("", 0))
}

// Answer reads the body again, since another gateway may have submitted it.
func (l batchLines) Answer(ctx context.Context, order batches.Order, body []byte, finished task.Task) ([]byte, error) {
	request, err := openai.Decode(order.Endpoint, body)
	if err != nil {
		return nil, err
	}
	model, err := l.Catalog.Model(ctx, finished.Model)
	if err != nil {
		return nil, err
	}
	v, _ := model.Version(finished.Version) // A push may have dropped it since.
	reservation := l.Ingress.Reserve(finished.Model, order.Owner)
	defer reservation.Release()
	if _, err := l.fit(request, cmp.Or(v, defaultVersion(model)), reservation); err != nil {
		return nil, err
	}
	if err := reservation.Borrow(finished.ResultSize()); err != nil {
		return nil, err
	}
	reply, err := finished.Reply(ctx)
	if err != nil {
		return nil, err
	}
	answer, _, err := request.Answer(nil, reply)
	return answer, err
}

func (l batchLines) Refusal(order batches.Order, reason error) (status int, body any) {
	if order.Screened {
		reason = infer.Screen(reason, l.Log)
	}
	return openai.Failure(order.Endpoint, reason)
}

func (l batchLines) Capacity(ctx context.Context, target string) (maxQueued int64, atOnce int) {
	if model, err := l.Catalog.Model(ctx, target); err == nil {
		maxQueued = defaultVersion(model).Tasks.MaxQueued
	}
	if observer, err := l.Observer(); err == nil {
		for _, report := range observer.Reports() {
			atOnce += report.Models[target].Places
		}
	}
	return maxQueued, atOnce
}
