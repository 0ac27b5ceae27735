package task

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// MaxWait bounds one long poll.
	MaxWait = 10 * time.Minute
	// recheckInterval covers a signal that was lost on the way. A cluster loses those of a broker that fails.
	recheckInterval, clusterRecheckInterval = 10 * time.Second, 2 * time.Second
)

// Task is a task as it was at one moment.
type Task struct {
	Status
	store    *Store
	document *document
}

// Get finds a task, or gives NotFound. It first waits until the task has finished,
// wait has passed or stop has closed, and then gives its status. In doubt it gives Unavailable.
func (s *Store) Get(ctx context.Context, taskID string, wait time.Duration, stop <-chan struct{}) (Task, error) {
	task, err := parseID(taskID)
	if err != nil {
		return Task{}, err
	}
	finished := make(chan struct{}, 1)
	if wait > 0 {
		sub, err := s.conn.NATS.Subscribe(wire.ChangedSubject(task.model, task.token), func(msg *nats.Msg) {
			if record, err := decodeDocument(msg.Data, 0); err == nil && record.State.Final() {
				select {
				case finished <- struct{}{}:
				default:
				}
			}
		})
		if err != nil {
			return Task{}, explain(err)
		}
		defer sub.Unsubscribe() //nolint:errcheck // It fails only on a closed connection.
	}
	recheck := recheckInterval
	if s.conn.Clustered() {
		recheck = clusterRecheckInterval
	}
	seen := false
	undisturbed, done := ctx, func() {}
	defer func() { done() }()
	for until := time.Now().Add(min(wait, MaxWait)); ; {
		done()
		if wait > 0 {
			undisturbed, done = s.conn.UntilDisturbed(ctx, wire.RecordsName(task.model))
		}
		waiting := time.Now().Before(until)
		found, err := s.find(ctx, task, func(state State) bool { return waiting && !state.Final() })
		err = explain(err)
		switch {
		case seen && waiting && infer.HasCode(err, infer.Unavailable): // The broker may be back before the wait is over.
		case err != nil:
			return Task{}, err
		case found == nil:
			return Task{}, notFound(taskID)
		case found.State.Final() || !waiting:
			return Task{Status: found.Status, store: s, document: found}, nil
		}
		seen = true
		select {
		case <-finished: // It is read again, since the broker repeats the writes of a batch before it has synced them.
		case <-undisturbed.Done():
		case <-time.After(min(time.Until(until), recheck)):
		case <-stop:
			until = time.Time{}
		}
		if ctx.Err() != nil {
			return Task{}, context.Cause(ctx)
		}
	}
}

// Outputs returns the result of a task that succeeded. For any other, the error says what became of it.
func (t Task) Outputs(ctx context.Context) ([]tensor.Tensor, error) {
	reply, err := t.Reply(ctx)
	return reply.Outputs, err
}

// Reply is Outputs with the report that came with them.
func (t Task) Reply(ctx context.Context) (infer.Reply, error) {
	if !t.State.Final() {
		return infer.Reply{}, infer.Errorf(infer.NotFinished, "task %s is %s; ask again later, or wait for it", t.ID, t.State)
	}
	if t.State != Succeeded {
		return infer.Reply{}, &infer.Error{Code: t.Code, Message: t.Error}
	}
	reply, err := t.document.reply()
	if err == nil && t.document.Result.Name != "" {
		err = t.store.throughElections(ctx, func() (err error) {
			reply.Outputs, err = t.store.readPayload(ctx, t.document.Result)
			return err
		})
	}
	return reply, explain(err)
}

// readPayload asks a cluster again for what it cannot find, since a server that is catching up answers from its own copy.
func (s *Store) readPayload(ctx context.Context, stored wire.Stored) (tensors []tensor.Tensor, err error) {
	giveUp := time.Now().Add(electionPatience)
	stale := func(err error) bool {
		return s.conn.Clustered() && errors.Is(err, jetstream.ErrObjectNotFound) && time.Now().Before(giveUp)
	}
	err = persist(ctx, stale, func() (err error) {
		tensors, err = s.payloads.GetTensors(ctx, stored)
		return err
	})
	return tensors, err
}

// ResultSize is about how many bytes Outputs needs.
func (t Task) ResultSize() int64 { return t.document.Result.Size + int64(len(t.document.content)) }

// OutputInfos describes the task's outputs, with the content types that they had when it ran.
func (t Task) OutputInfos(ctx context.Context) []tensor.Info {
	var infos []tensor.Info
	if v, err := t.store.versionOf(ctx, t.Status); err == nil {
		infos = slices.Clone(v.Outputs)
	}
	for name, contentType := range t.document.ContentTypes {
		i := slices.IndexFunc(infos, func(info tensor.Info) bool { return info.Name == name })
		if i < 0 {
			i = len(infos)
			infos = append(infos, tensor.Info{Name: name})
		}
		infos[i].Datatype, infos[i].ContentType = tensor.Bytes, contentType
	}
	return infos
}

// Typed describes a result of plain values, as far as writing it needs, and is nil for any other.
// single means that the request was one call.
func (t Task) Typed() (typed *spec.Typed, single bool) {
	if t.document.Values == nil {
		return nil, false
	}
	outputs := &spec.Schema{Type: "object"}
	for _, name := range t.document.Values.Arrays {
		outputs.Properties = append(outputs.Properties, spec.Property{Name: name, Schema: &spec.Schema{Type: "array", Format: spec.FormatTensor}})
	}
	return &spec.Typed{Outputs: outputs}, t.document.Single
}

func valuesOf(v *spec.Version) *values {
	if v.Typed == nil {
		return nil
	}
	return &values{Arrays: slices.DeleteFunc(tensor.NameList(v.Outputs), func(name string) bool { return !v.Typed.GivesArray(name) })}
}

// versionOf returns a task's version, or its model's latest if that one is gone.
func (s *Store) versionOf(ctx context.Context, task Status) (*spec.Version, error) {
	model, err := s.catalog.Model(infer.WithAllowance(ctx, infer.Allowance{}), task.Model) // A key keeps its results when it loses the model.
	if err != nil {
		return nil, err
	}
	v, _ := model.Version(task.Version)
	return cmp.Or(v, model.Latest()), nil
}

func contentTypes(outputs []tensor.Info) map[string]string {
	types := map[string]string{}
	for _, output := range outputs {
		if output.Datatype == tensor.Bytes {
			types[output.Name] = output.ContentType
		}
	}
	return types
}
