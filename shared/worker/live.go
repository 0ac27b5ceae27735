package worker

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/broker"
	"github.com/jetinfer/jetinfer/shared/infer"
	"github.com/jetinfer/jetinfer/shared/payload"
	"github.com/jetinfer/jetinfer/shared/queue"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/wire"
)

// storePause is the time between tries to store a reply.
const storePause = 50 * time.Millisecond

// liveMessage is a delivery of live requests. It is settled when the last of them has ended.
type liveMessage struct {
	worker       *Worker
	delivery     *queue.Delivery
	requests     []wire.Request
	replySubject string
	open         atomic.Int32
	// unanswered is set when a request must run again, here or elsewhere.
	unanswered atomic.Bool
}

func (w *Worker) admitLive(v *spec.Version, deliveries []*queue.Delivery) []*job {
	jobs := make([]*job, 0, len(deliveries))
	now := time.Now()
	for _, delivery := range deliveries {
		envelope, err := wire.DecodeEnvelope(delivery.Data)
		if err != nil || len(envelope.Requests) == 0 {
			w.Log.Warn("dropping a queued message that holds no request", "error", err)
			w.release(infer.Live, delivery, (*queue.Delivery).Ack)
			continue
		}
		m := &liveMessage{worker: w, delivery: delivery, requests: envelope.Requests, replySubject: wire.ReplySubject(envelope.Inbox)}
		m.open.Store(int32(len(m.requests)))
		for _, request := range m.requests {
			if request.Expired(now) {
				m.end() // Its caller has already been told.
				continue
			}
			j := &job{origin: m, Job: infer.Job{Request: request.Request, Context: w.work, RunTimeout: v.Timeout, Lane: infer.Live}}
			if m.prepare(j, v, request.Stored) {
				jobs = append(jobs, j)
			}
		}
	}
	return jobs
}

// prepare completes and checks a job's inputs. If it cannot, it ends the job.
func (m *liveMessage) prepare(j *job, v *spec.Version, stored wire.Stored) bool {
	var err error
	if stored.Name != "" {
		j.Inputs, err = m.worker.Requests.GetTensors(j.Context, stored)
		if broker.Transient(err) {
			m.unanswered.Store(true)
			m.end()
			return false
		}
	}
	if err == nil {
		err = v.CheckRequest(&j.Request) // Anyone who may publish to the queue can skip the doors.
	}
	if err != nil {
		m.deliver(j, infer.Reply{Err: infer.Classify(err, infer.Unavailable), Final: true})
	}
	return err == nil
}

func (m *liveMessage) deliver(j *job, reply infer.Reply) {
	if reply.Err != nil && j.Context.Err() != nil || m.send(j, reply) != nil {
		m.unanswered.Store(true)
	}
	if reply.Final {
		m.end()
	}
}

func (m *liveMessage) send(j *job, reply infer.Reply) error {
	w := m.worker
	frame := wire.Frame{Reply: reply, RequestID: j.ID, Number: j.frames}
	j.frames++
	if !payload.Fits(w.Conn, frame.Size()) {
		if reply.Err != nil {
			frame.Err = reply.Err.Shortened()
		} else if err := m.storeOutputs(j, &frame); err != nil {
			if j.Context.Err() != nil {
				return err
			}
			frame.Err = infer.Classify(err, infer.Unavailable)
		}
	}
	return w.Conn.NATS.Publish(m.replySubject, wire.EncodeFrames(frame))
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
	for {
		frame.Stored, err = m.worker.Replies.PutTensors(ctx, nuid.Next(), outputs)
		if !infer.HasCode(err, infer.QueueFull) && !broker.Transient(err) || broker.Sleep(ctx, storePause) != nil {
			return err
		}
	}
}

func (m *liveMessage) end() {
	if m.open.Add(-1) > 0 {
		return
	}
	w := m.worker
	if m.unanswered.Load() {
		w.release(infer.Live, m.delivery, (*queue.Delivery).HandBack)
		return
	}
	for _, request := range m.requests {
		if request.Stored.Name != "" {
			w.unsettled.Go(func() { w.Requests.DeleteTensors(w.work, request.Stored) })
		}
	}
	w.release(infer.Live, m.delivery, (*queue.Delivery).Ack)
}
