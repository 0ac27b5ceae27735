package worker

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/affinity"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
)

// storePause is the time between tries to store a reply.
const storePause = 50 * time.Millisecond

// liveMessage is an envelope of live requests. It is settled when the last of them has ended.
type liveMessage struct {
	wire.Envelope
	worker *Worker
	// target is the one that its requests are checked against. Their pins may have them run on another.
	target *Target
	// delivery is set for a message from the queue, and direct for one from the direct lane.
	// One that came straight to the owner of its sequence has neither.
	delivery     *queue.Delivery
	direct       *directMessage
	replySubject string
	// open counts the requests that have not ended.
	open atomic.Int32
	// unanswered is set when a request must run again, here or elsewhere.
	unanswered atomic.Bool
	// backlog means that others were left waiting when it was pulled.
	backlog bool
}

// isBundle is true only of what an earlier release has queued.
func (m *liveMessage) isBundle() bool { return len(m.Requests) > 1 }

// standsAlone reports whether the message gains nothing from sharing a run: it fills a batch, or is too large to tell.
func (m *liveMessage) standsAlone(batch *spec.Batch) bool {
	first := m.Requests[0]
	return first.Stored.Name != "" || len(first.Inputs) > 0 && first.Inputs[0].Rows() >= batch.MaxRows
}

func (w *Worker) admitLive(target *Target, deliveries []*queue.Delivery, room int) []*job {
	v, batch := target.Version, target.Batch
	backlog := len(deliveries) > 0 && (deliveries[len(deliveries)-1].Followed() || w.othersWait(target))
	jobs := make([]*job, 0, len(deliveries))
	now := time.Now()
	for _, delivery := range deliveries {
		m := w.decodeLive(target, delivery.Data)
		if m == nil {
			w.settle(infer.Live, delivery, (*queue.Delivery).Ack)
			continue
		}
		// What the slot could only start later goes back, since another may be free for it.
		batchIsFull := batch != nil && (m.isBundle() || m.standsAlone(batch)) && countRows(jobs) >= batch.MaxRows
		keep := !batchIsFull && (!m.isBundle() || len(jobs) < room)
		if keep && slices.ContainsFunc(m.Requests, func(r wire.Request) bool { return v.InSession(&r.Request) }) {
			keep = delivery.Take()
		}
		if !keep {
			w.settle(infer.Live, delivery, (*queue.Delivery).HandBack)
			continue
		}
		m.delivery, m.backlog = delivery, backlog
		jobs = m.appendJobs(jobs, now)
	}
	return jobs
}

// decodeLive returns nil for a body that nobody can be answered about.
func (w *Worker) decodeLive(target *Target, body []byte) *liveMessage {
	envelope, err := wire.DecodeEnvelope(body)
	if err != nil || len(envelope.Requests) == 0 {
		w.Log.Warn("dropping a message that holds no request", "error", err)
		return nil
	}
	m := &liveMessage{Envelope: envelope, worker: w, target: target, replySubject: wire.ReplySubject(envelope.Inbox)}
	m.open.Store(int32(len(m.Requests)))
	return m
}

// appendJobs adds the requests that are fit to run, and ends the others.
func (m *liveMessage) appendJobs(jobs []*job, now time.Time) []*job {
	queued := now
	if m.delivery != nil {
		queued = m.delivery.Queued()
	} else if m.direct != nil {
		queued = m.direct.arrived
	}
	for _, request := range m.Requests {
		request.Stream = m.target.Version.Streams(&request.Request)
		if request.Expired(now) || request.Stream && !request.StartBy.IsZero() && now.After(request.StartBy) {
			m.end() // Its caller has already been told.
			continue
		}
		j := &job{origin: m, queued: queued, Job: infer.Job{
			Request: request.Request, Context: m.worker.work, RunTimeout: m.target.Version.Timeout, Lane: infer.Live,
		}}
		// Only a first try may go back, so that a request which kills engines cannot reach them all. On the direct lane, the caller queues it.
		j.Returnable = m.target.Version.Runtime == spec.RuntimeEngine && !j.Stream &&
			m.delivery != nil && !m.delivery.Redelivered() && j.Headers[direct.HeaderRetried] == ""
		if j.Headers[infer.HeaderTimings] != "" {
			j.admitted = now
		}
		m.worker.watch(j, m.target.Version, m.Inbox)
		if failure := m.hopeless(j, now); failure != nil {
			j.refuse(failure)
			continue
		}
		ready := m.prepare(j, request.Stored)
		if !ready {
			continue
		}
		if key := affinity.Key(&j.Request); key != "" && m.worker.Process != nil {
			m.worker.direct.turns.remember(key)
		}
		jobs = append(jobs, j)
	}
	return jobs
}

// hopeless gives an error for a request that has spent most of its time in the queue and would hardly finish in
// the rest, while others wait. In a queue that is too long, every request reaches the front at just that point.
// A stream needs only to begin in time, which the length of a whole run says nothing about.
func (m *liveMessage) hopeless(j *job, now time.Time) *infer.Error {
	if !m.backlog || j.Deadline.IsZero() || j.Stream || m.target.Version.Sequence != nil {
		return nil
	}
	left, waited, usual := j.Deadline.Sub(now), now.Sub(j.queued), m.target.live.usualRun()
	if left >= min(waited, usual*3/2) {
		return nil
	}
	return infer.Errorf(infer.DeadlineExceeded, "%v did not answer within its time: the request waited %v, and was not run with %v left, since a run takes about %v",
		m.target.Version, waited.Round(time.Millisecond), left.Round(time.Millisecond), usual.Round(time.Millisecond))
}

// prepare completes and checks a job's inputs. If it cannot, it ends the job.
func (m *liveMessage) prepare(j *job, stored wire.Stored) bool {
	var err error
	if stored.Name != "" {
		j.Inputs, err = m.worker.Requests.GetTensors(j.Context, stored)
		// If an earlier run has deleted them and its reply was lost, the caller sends another copy, which an error would overtake.
		// It does so too for a request that a cluster has dropped, which suits a read from a server that is cut off.
		spent := errors.Is(err, jetstream.ErrObjectNotFound) && m.delivery != nil && (m.delivery.Redelivered() || m.worker.Conn.Clustered())
		if (spent || broker.Transient(err)) && !m.target.Version.InSession(&j.Request) {
			if !spent {
				m.unanswered.Store(true)
			}
			m.worker.unwatch(j)
			m.end()
			return false
		}
	}
	if err == nil {
		err = checkRequest(m.target.Version, &j.Request) // Anyone who may publish to the queue can skip the APIs.
	}
	if err != nil {
		j.refuse(infer.Classify(err, infer.Unavailable))
	}
	return err == nil
}

func (m *liveMessage) deliver(j *job, reply infer.Reply) {
	w := m.worker
	if !reply.Final {
		if !j.Stream {
			return
		}
		wanted := j.awaitReader()
		if !wanted {
			return
		}
		if err := m.send(j, m.frame(j, reply)); err != nil {
			j.watch.cancel(infer.Classify(err, infer.Unavailable))
		}
		return
	}
	switch {
	case m.target.Version.InSession(&j.Request):
		if reply.Err == nil && j.Context.Err() != nil && j.Stream {
			reply.Err = infer.AsError(context.Cause(j.Context)) // A response may have been dropped.
		}
		_ = m.send(j, m.frame(j, reply)) // The silence that follows tells the caller.
	case reply.Err != nil && w.work.Err() != nil:
		m.unanswered.Store(true) // The shutdown has cut it short.
	case reply.Err != nil && reply.Err.Code == infer.Unavailable && j.Returnable:
		m.unanswered.Store(true)
	default:
		frame := m.frame(j, reply)
		if m.bundles(j, frame) {
			w.unwatch(j)
			w.answers.Add(m.replySubject, answer{frame, m})
			return
		}
		if err := m.send(j, frame); err != nil {
			m.unanswered.Store(true)
		}
	}
	w.unwatch(j)
	m.end()
}

func (m *liveMessage) frame(j *job, reply infer.Reply) wire.Frame {
	frame := wire.Frame{Reply: reply, RequestID: j.ID, Number: j.frames, Backlog: m.backlog || j.Backlog}
	if timed := !j.admitted.IsZero() && reply.Final; timed || m.target.Version.KeepsState() {
		frame.Report = &infer.Report{}
		if reply.Report != nil {
			*frame.Report = *reply.Report
		}
		frame.Report.Version = m.target.Version.Number
		if timed {
			frame.Report.ComputeMS = infer.Milliseconds(time.Since(j.admitted))
		}
	}
	return frame
}

func (m *liveMessage) send(j *job, frame wire.Frame) error {
	w := m.worker
	if p := m.direct; p != nil && p.near != nil {
		j.frames++
		if j.Stream && tensor.DataSize(frame.Outputs) > wire.MaxMessageSize {
			j.large = j.frames
		}
		p.near.Reply(frame)
		return nil
	} else if p != nil && frame.Final {
		if !j.Stream { // Shared memory gives up what is not read soon, and a stream cannot be sent again.
			w.direct.share(m.Inbox, &frame)
		}
		frame.Room = w.direct.Room(m.target.Version.Number)
	}
	if frame.Stored.Name == "" && !payload.Fits(w.Conn, frame.Size()) {
		if frame.Err != nil {
			frame.Err = frame.Err.Shortened()
		} else if err := m.storeOutputs(j, &frame); err != nil {
			if !frame.Final || w.work.Err() != nil {
				return err
			}
			frame.Err = infer.Classify(err, infer.Unavailable)
		}
	}
	j.frames++
	if frame.Stored.Name != "" {
		j.large = j.frames
	}
	return w.Conn.Send(m.replySubject, "", wire.Frames{frame}.EncodeIn)
}

// storeOutputs moves a frame's tensors to the reply bucket. The work is done, so it waits for room there.
func (m *liveMessage) storeOutputs(j *job, frame *wire.Frame) (err error) {
	ctx := j.Context
	if !j.Deadline.IsZero() {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, j.Deadline)
		defer cancel()
	}
	outputs := frame.Outputs
	frame.Outputs = nil
	if frame.Final {
		j.Inputs = nil // They may be as large, and need not lie beside the two copies of the outputs.
	}
	for {
		var spare int64
		if !frame.Final {
			spare = payload.AThird // It may lie there for as long as its reader likes.
		}
		var release func()
		frame.Stored, release, err = m.worker.Replies.ReserveAndPut(ctx, m.target.Version.Model, nuid.Next(), outputs, spare)
		if err == nil {
			release()
		}
		if !infer.HasCode(err, infer.QueueFull) && !broker.Transient(err) {
			return err
		}
		if ended := broker.Sleep(ctx, storePause); ended != nil {
			return err
		}
	}
}

// end counts one request as ended, and settles the message after the last.
func (m *liveMessage) end() {
	left := m.open.Add(-1)
	if left > 0 {
		return
	}
	if m.direct != nil {
		m.direct.settle()
		return
	}
	w := m.worker
	if m.unanswered.Load() {
		w.settle(infer.Live, m.delivery, (*queue.Delivery).HandBack)
		return
	}
	for _, request := range m.Requests {
		stored := request.Stored
		if stored.Name == "" {
			continue
		}
		if deleteInputs := func() { w.Requests.DeleteTensors(w.work, stored) }; m.delivery == nil {
			deleteInputs()
		} else {
			w.unsettled.Go(deleteInputs)
		}
	}
	if m.delivery != nil {
		w.settle(infer.Live, m.delivery, (*queue.Delivery).Ack)
	}
}
