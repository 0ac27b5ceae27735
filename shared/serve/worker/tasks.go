package worker

import (
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// maxFinishing bounds the outcomes that wait to be stored. Past it, no more tasks are pulled.
	maxFinishing = 128
	// finishGrace is how long after the drain timeout an outcome may still be stored.
	finishGrace = 5 * time.Second
)

// taskMessage is the delivery of one task's entry.
type taskMessage struct {
	worker   *Worker
	delivery *queue.Delivery
	offer    *task.Offer
	attempt  *task.Attempt
}

func (w *Worker) admitTasks(target *Target, deliveries []*queue.Delivery, forming []*job) []*job {
	v := target.Version
	messages := make([]*taskMessage, len(deliveries))
	inParallel(len(messages), func(i int) {
		m := &taskMessage{worker: w, delivery: deliveries[i]}
		var verdict task.Verdict
		if m.offer, verdict = w.Claimer.Inspect(w.work, v, m.delivery.Data, m.delivery.Redelivered()); m.offer != nil {
			messages[i] = m
		} else {
			m.settle(verdict)
		}
	})
	messages = slices.DeleteFunc(messages, func(m *taskMessage) bool { return m == nil })

	if target.Batch != nil {
		messages = keepOneBatch(isolateSuspect(messages, len(forming)), forming, target.Batch)
	}
	jobs := make([]*job, len(messages))
	inParallel(len(jobs), func(i int) { jobs[i] = messages[i].claim(v) })
	return slices.DeleteFunc(jobs, func(j *job) bool { return j == nil })
}

// isolateSuspect has a task that may have killed a replica run alone, or it would use
// up its batch-mates' attempts too. It hands back the messages that it leaves out.
func isolateSuspect(messages []*taskMessage, forming int) []*taskMessage {
	suspect := slices.IndexFunc(messages, func(m *taskMessage) bool { return m.offer.Suspect })
	if suspect < 0 {
		return messages
	}
	var kept []*taskMessage
	for i, m := range messages {
		if i == suspect && forming == 0 {
			kept = append(kept, m)
		} else {
			m.settle(task.Verdict{})
		}
	}
	return kept
}

// keepOneBatch hands back the tasks that cannot share a run with the first. Held
// here they would keep live requests waiting, and be out of other replicas' reach.
func keepOneBatch(messages []*taskMessage, forming []*job, batch *spec.Batch) []*taskMessage {
	var first *infer.Request
	if len(forming) > 0 {
		first = &forming[0].Request
	}
	rows := countRows(forming)
	return slices.DeleteFunc(messages, func(m *taskMessage) bool {
		request, own := m.offer.Peek(), 1
		if len(request.Inputs) > 0 {
			own = request.Inputs[0].Rows()
		}
		if first == nil {
			first = &request
		} else if rows+own > batch.MaxRows || !mayMerge(first, &request, batch) {
			m.settle(task.Verdict{})
			return true
		}
		rows += own
		return false
	})
}

// mayMerge leaves padding, and inputs that are not at hand, to the handler's judgement.
func mayMerge(a, b *infer.Request, batch *spec.Batch) bool {
	shapesOpen := len(batch.Pad) > 0 || len(a.Inputs) == 0 || len(b.Inputs) == 0
	return a.Parameters == b.Parameters && (shapesOpen || slices.EqualFunc(a.Inputs, b.Inputs, tensor.Tensor.Stacks))
}

// claim returns the task's job, or nil if the message is dealt with.
func (m *taskMessage) claim(v *spec.Version) *job {
	ctx := m.worker.work
	if v.Runtime == spec.RuntimeEnsemble {
		ctx = m.worker.pulling // Its steps go on without it, so there is nothing to drain.
	}
	var verdict task.Verdict
	if m.attempt, verdict = m.offer.Claim(ctx); m.attempt == nil {
		m.settle(verdict)
		return nil
	}
	request, err := m.attempt.Request()
	if err == nil {
		err = checkRequest(v, &request)
	}
	j := &job{origin: m, alone: m.offer.Suspect && v.Runtime != spec.RuntimeEnsemble, Job: infer.Job{
		Request: request, Context: m.attempt.Context, RunTimeout: v.Tasks.Timeout, Lane: infer.Tasks, Progress: m.attempt.SetProgress,
	}}
	if j.queued = m.delivery.Queued(); m.offer.Due().After(j.queued) {
		j.queued = m.offer.Due()
	}
	if err != nil {
		j.refuse(infer.AsError(err))
		return nil
	}
	return j
}

// deliver stores the outcome in the background, so that the next batch runs while the disk
// syncs. A suspect's is stored first, since the next may be the one that kills replicas.
func (m *taskMessage) deliver(j *job, reply infer.Reply) {
	if !reply.Final {
		return
	}
	interrupted := j.Context.Err() != nil
	if reply.Err != nil && j.target != nil {
		m.attempt.Outage = j.target.breaker.outage()
	}
	m.worker.finishing.Add(1)
	if j.alone {
		m.finish(reply, interrupted)
	} else {
		go m.finish(reply, interrupted) // The hold on the message keeps Stop waiting.
	}
}

func (m *taskMessage) finish(reply infer.Reply, interrupted bool) {
	w := m.worker
	var verdict task.Verdict
	switch {
	case reply.Err == nil:
		verdict = m.attempt.Succeed(w.storing, reply)
	case interrupted:
		verdict = m.attempt.Abandon(w.storing)
	default:
		verdict = m.attempt.Fail(w.storing, reply.Err)
	}
	if w.finishing.Add(-1) == maxFinishing-1 {
		w.wakeSlots()
	}
	m.settle(verdict)
}

func (m *taskMessage) settle(verdict task.Verdict) {
	m.worker.release(infer.Tasks, m.delivery, verdict.Apply)
}

// countLongTask counts an instance that runs tasks as held by them once they have lasted, until the returned function is called.
func (w *Worker) countLongTask() (ended func()) {
	lasted := time.AfterFunc(wire.KeepAlive, func() { w.Gauges.LongTasks.Add(1) })
	return func() {
		if !lasted.Stop() {
			w.Gauges.LongTasks.Add(-1)
		}
	}
}

// inParallel lets the broker's answers for a batch of tasks overlap.
func inParallel(n int, do func(i int)) {
	if n == 1 {
		do(0)
		return
	}
	var all sync.WaitGroup
	for i := range n {
		all.Go(func() { do(i) })
	}
	all.Wait()
}
