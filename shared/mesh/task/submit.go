package task

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/telemetry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	maxKeyLength = 256
	maxDelay     = 365 * 24 * time.Hour
	// submitPatience is how long a submission waits for a broker that is restarting.
	submitPatience = 5 * time.Second
)

// Submission asks for a task.
type Submission struct {
	Version *spec.Version
	// Pinned means that the caller named the version, which makes it a part of the request.
	Pinned  bool
	Request infer.Request
	// Single means that the request is one call of a typed model, whose result holds no lists of rows.
	Single bool
	// Key is the caller's idempotency key.
	Key string
	// Client names the caller, if known. It owns the task, and has idempotency keys of its own.
	Client string
	// Unproven means that another may have given Client's name. Such submissions cannot take the keys of proven ones.
	Unproven bool
	// Origin makes the submission repeatable without a key. Equal origins give the same task.
	Origin string
	// Enqueued is the sequence number of the published message that asks for the task, if any. That message
	// makes no second task, even if it is delivered again after the first has expired.
	Enqueued uint64
	// Parent is the ensemble task of which this is a step. A step with other inputs is another task.
	Parent string
	// Batch is the batch of which this is a line. KeepUntil is the earliest that the task may then expire.
	Batch     string
	KeepUntil time.Time
	Delay     time.Duration
	Webhook   string
}

func (sub *Submission) entry() (*document, error) {
	if v := sub.Version; v.RunsOnce() {
		return nil, infer.Errorf(infer.Unsupported, "%v streams or has sequences, so it takes no tasks; call it live", v)
	}
	if len(sub.Key) > maxKeyLength || !utf8.ValidString(sub.Key) {
		return nil, infer.Errorf(infer.InvalidInput, "an idempotency key must be text of up to %d bytes; this one has %d", maxKeyLength, len(sub.Key))
	}
	if sub.Delay > maxDelay {
		return nil, infer.Errorf(infer.InvalidInput, "delay is %v; the limit is %v", sub.Delay, maxDelay)
	}
	if err := sub.Version.CheckRequest(&sub.Request); err != nil {
		return nil, err
	}
	sub.Request.Deadline, sub.Request.Headers = time.Time{}, storedHeaders(&sub.Request)
	digest, seed := sub.digest(), sub.Origin
	if sub.Key != "" {
		seed = sub.keySpace() + "key " + sub.Key
	} else if sub.Parent != "" {
		seed += " " + digest
	}
	entry := newDocument(sub.Version, seed)
	entry.Client, entry.Enqueued, entry.Single = sub.Client, sub.Enqueued, sub.Single
	entry.Key, entry.Parent, entry.Digest, entry.Webhook = sub.Key, sub.Parent, digest, sub.Webhook
	entry.Batch, entry.KeepUntil = sub.Batch, sub.KeepUntil.UTC()
	entry.Priority = sub.Request.Priority()
	if s := wire.NewSubqueue(entry.Version, sub.Version.ShareOf(&sub.Request)); !s.Plain() {
		entry.Subqueue = s.Name()
	}
	if sub.Delay > 0 {
		entry.DueAt = entry.SubmittedAt.Add(sub.Delay)
	}
	return entry, nil
}

// storedHeaders keeps those that still hold when the task runs.
func storedHeaders(request *infer.Request) map[string]string {
	headers := map[string]string{}
	maps.Copy(headers, telemetry.Context(request.Headers))
	for _, name := range []string{infer.HeaderPins, infer.HeaderPriority, infer.HeaderOwner, infer.HeaderCache} {
		if value := request.Headers[name]; value != "" {
			headers[name] = value
		}
	}
	return headers
}

func newDocument(v *spec.Version, seed string) *document {
	task := newID(v.Model, seed)
	return &document{id: task, Status: Status{ID: task.String(), Model: v.Model, Version: v.Number, State: Queued, SubmittedAt: now()}}
}

// digest covers what the request means, not how its body was spelled. It is stored, so it must not change.
func (sub *Submission) digest() string {
	hash := sha256.New()
	if sub.Pinned {
		fmt.Fprintf(hash, "version %d\n", sub.Version.Number)
	}
	if sub.Single {
		fmt.Fprintln(hash, "single")
	}
	fmt.Fprintf(hash, "%q %q\n", sub.Request.Parameters, sub.Request.Outputs)
	for _, input := range sub.Request.Inputs {
		fmt.Fprintf(hash, "%q %d %d %d\n", input.Name, input.Datatype, []int(input.Shape), len(input.Data))
		hash.Write(input.Data)
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// Submit returns once the task is stored. A repeat gets the status of the task that
// exists, and the same key with another request a Conflict.
func (s *Store) Submit(ctx context.Context, sub Submission) (Status, error) {
	span := s.Tracer.Start(telemetry.Submit, sub.Version, sub.Request.Headers, time.Now())
	sub.Request.Headers = span.Within(sub.Request.Headers)
	status, err := s.submit(ctx, sub)
	if err != nil {
		span.End(infer.AsError(err))
		return status, err
	}
	span.SetTask(status.ID)
	span.End(nil)
	return status, nil
}

func (s *Store) submit(ctx context.Context, sub Submission) (Status, error) {
	entry, err := sub.entry()
	if err != nil {
		return Status{}, err
	}
	repeatable := sub.Key != "" || sub.Origin != ""
	var stored *document
	err = persist(ctx, transientFor(submitPatience), func() (err error) {
		if repeatable {
			stored, err = s.repeated(ctx, entry)
			if stored != nil || err != nil {
				return err
			}
		}
		if err = s.enqueue(ctx, entry, sub); err != nil && !broker.Outdated(err) {
			return err
		}
		switch {
		case err != nil: // Another submission has won.
			stored, err = s.latest(ctx, entry.id)
		case repeatable: // Another may have finished since it was looked for.
			stored, err = s.existing(ctx, entry.id)
		}
		return err
	})
	if err != nil {
		return Status{}, s.explainWrite(err)
	}
	stored = cmp.Or(stored, entry)
	if entry.sequence != 0 && stored.State.Final() {
		s.retire(ctx, entry, stored)
	}
	if stored.Input != entry.Input {
		s.payloads.DeleteTensors(ctx, entry.Input) // Another submission has won.
	}
	if stored.Digest != entry.Digest {
		return Status{}, infer.Errorf(infer.Conflict, "idempotency key %q already belongs to task %s, which has another body", sub.Key, stored.ID)
	}
	return stored.Status, nil
}

// repeated returns the task of which a new entry would be a repeat, or nil. That needs no
// confirmation if there is none, since a broker that is cut off cannot store the entry either.
func (s *Store) repeated(ctx context.Context, entry *document) (*document, error) {
	found, err := s.existing(ctx, entry.id)
	if found != nil && s.conn.Clustered() {
		found, err = s.latest(ctx, entry.id)
	}
	if found != nil || err != nil || entry.Enqueued == 0 {
		return found, err
	}
	ending, err := s.readLast(ctx, wire.EndingsStream, entry.endingSubject())
	if ending == nil || ending.Enqueued != entry.Enqueued {
		return nil, err
	}
	return ending, nil
}

func (s *Store) enqueue(ctx context.Context, entry *document, sub Submission) error {
	done, err := s.admit(ctx, entry, int64(tensor.DataSize(sub.Request.Inputs)))
	if err != nil {
		return err
	}
	defer done()
	if entry.content == nil {
		envelope := wire.Envelope{Requests: []wire.Request{{Request: sub.Request}}}
		if !payload.Fits(s.conn, envelope.Size()+descriptionRoom) {
			large := upload{task: entry.id, tensors: sub.Request.Inputs}
			err = s.throughElections(ctx, func() (err error) {
				entry.Input, err = large.store(ctx, s)
				return err
			})
			if entry.Parent != "" && infer.HasCode(err, infer.QueueFull) {
				s.reserve.spend(ctx) // Its ensemble tries again.
			}
			if err != nil {
				return err
			}
			envelope.Requests[0].Inputs = nil
		}
		entry.content = envelope.Encode()
	}
	err = s.publishEntry(ctx, entry, sub.Version, wire.Any)
	if infer.HasCode(err, infer.QueueFull) || broker.Full(err) {
		s.payloads.DeleteTensors(ctx, entry.Input)
	}
	return err
}

func (s *Store) fillReserve(ctx context.Context) error {
	return s.throughElections(ctx, func() error { return s.conn.Exchange(ctx, wire.ReserveStream, requestTimeout, s.reserve.fill) })
}

// publishEntry queues an entry, unless the task has one of the given generation under any version.
func (s *Store) publishEntry(ctx context.Context, entry *document, v *spec.Version, generation string) error {
	announce, err := s.openSubqueue(ctx, entry, v)
	if err != nil {
		return err
	}
	defer announce()
	body, err := entry.encode()
	if err != nil {
		return err
	}
	rivals := wire.EntrySubject(entry.id.model, wire.Any, entry.id.token, generation)
	publish := s.publish
	if entry.Parent != "" {
		publish = s.advance // Its ensemble task has been accepted.
	}
	entry.sequence, err = publish(ctx, wire.StreamName(infer.Tasks, entry.id.model), entry.id.model,
		message(entry.entrySubject(), body, jetstream.ExpectedLastSubjSeqHeader, "0", jetstream.ExpectedLastSubjSeqSubjHeader, rivals))
	if !broker.Full(err) {
		return err
	}
	if strings.Contains(err.Error(), "maximum messages") {
		return infer.Errorf(infer.QueueFull, "model %q already has %d unfinished tasks, which is its tasks.max_queued", v.Model, v.Tasks.MaxQueued)
	}
	s.reserve.doubt()
	return err
}

// Reject records a task that has failed from the start, for a request that has no caller to be told.
func (s *Store) Reject(ctx context.Context, v *spec.Version, origin, key string, reason error) error {
	record := newDocument(v, origin).finished(Failed, infer.AsError(reason), v.Tasks.Keep)
	record.Key = strings.ToValidUTF8(key[:min(len(key), maxKeyLength)], "")
	err := s.keepEntry(ctx, record, record) // It has no input, but this is also what lists failed tasks.
	if err == nil {
		err = s.writeRecord(ctx, record, 0)
	}
	if broker.Outdated(err) {
		record, err = s.readRecord(ctx, record.id)
	}
	if err != nil || record == nil {
		return err
	}
	return s.conclude(ctx, record)
}

// Retry queues a failed or cancelled task again, under the same id and with all of its attempts.
func (s *Store) Retry(ctx context.Context, taskID string) (Status, error) {
	task, err := parseID(taskID)
	if err != nil {
		return Status{}, err
	}
	status, err := s.retry(ctx, task)
	return status, s.explainWrite(err)
}

func (s *Store) retry(ctx context.Context, task id) (Status, error) {
	record, err := s.latest(ctx, task)
	if record == nil {
		return Status{}, cmp.Or(err, notFound(task.String()))
	}
	if !record.State.retryable() {
		return Status{}, infer.Errorf(infer.Conflict, "task %s is %s; only a failed or cancelled task can be retried", task, record.State)
	}
	entry, err := s.readLast(ctx, wire.RecordsName(task.model), wire.KeptSubject(task.model, task.token))
	if err != nil {
		return Status{}, err
	}
	if entry == nil || len(entry.content) == 0 {
		return Status{}, infer.Errorf(infer.Conflict, "task %s has no input to run again; submit a new task", task)
	}
	v, err := s.catalog.Resolve(ctx, task.model, entry.Version)
	if infer.HasCode(err, infer.Unavailable) || infer.HasCode(err, infer.Forbidden) {
		return Status{}, err
	}
	if err != nil {
		return Status{}, infer.Errorf(infer.Conflict, "task %s cannot run again: %v", task, err)
	}
	done, err := s.admit(ctx, entry, int64(len(entry.content)))
	if err != nil {
		return Status{}, err
	}
	defer done()
	entry.Generation, entry.DueAt, entry.sequence = record.Generation+1, time.Time{}, 0
	if err := s.publishEntry(ctx, entry, v, strconv.Itoa(entry.Generation)); err != nil && !broker.Outdated(err) {
		return Status{}, err
	}
	// Another retry may have won, and have ended since the record was read.
	if later, _ := s.readRecord(ctx, task); entry.sequence != 0 && later != nil && later.Generation >= entry.Generation && later.State.Final() {
		s.retire(ctx, entry, later)
	}
	return entry.Status, nil
}
