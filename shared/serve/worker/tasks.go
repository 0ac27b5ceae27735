package worker

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/batch"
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

// admitTasks first inspects the tasks, and claims only those that will run now, since a claim counts as an attempt.
func (w *Worker) admitTasks(target *Target, deliveries []*queue.Delivery, forming []*job) []*job {
	messages := make([]*taskMessage, len(deliveries))
	inParallel(len(messages), func(i int) {
		m := &taskMessage{worker: w, delivery: deliveries[i]}
		var verdict task.Verdict
		m.offer, verdict = w.Claimer.Inspect(w.work, target.Version, m.delivery.Data, m.delivery.Redelivered())
		if m.offer != nil {
			messages[i] = m
		} else {
			m.settle(verdict)
		}
	})
	messages = slices.DeleteFunc(messages, func(m *taskMessage) bool { return m == nil })

	if target.Batch != nil {
		messages = keepOneBatch(messages, forming, target)
	}
	jobs := make([]*job, len(messages))
	inParallel(len(jobs), func(i int) { jobs[i] = messages[i].claim(target) })
	return slices.DeleteFunc(jobs, func(j *job) bool { return j == nil })
}

// keepOneBatch hands back the tasks that cannot share a run with the first. Kept
// here they would keep live requests waiting, and be out of other replicas' reach.
// A suspect, which is a task that may have killed a replica, runs alone, or it would use up its batch-mates' attempts too.
func keepOneBatch(messages []*taskMessage, forming []*job, target *Target) []*taskMessage {
	var first *infer.Request
	if len(forming) > 0 {
		first = &forming[0].Request
	}
	var suspect *taskMessage
	if i := slices.IndexFunc(messages, func(m *taskMessage) bool { return m.offer.Suspect }); i >= 0 {
		suspect = messages[i]
	}
	rows, rule := countRows(forming), batch.NewRule(target.Version, target.Batch)
	return slices.DeleteFunc(messages, func(m *taskMessage) bool {
		request, own := m.offer.Peek(), 1
		if len(request.Inputs) > 0 {
			own = request.Inputs[0].Rows()
		}
		keep := first == nil || rows+own <= target.Batch.MaxRows && rule.MayMerge(first, &request)
		if suspect != nil {
			keep = m == suspect && len(forming) == 0
		}
		if !keep {
			m.settle(task.Verdict{})
			return true
		}
		first = cmp.Or(first, &request)
		rows += own
		return false
	})
}

// claim returns the task's job, or nil if the message is dealt with.
func (m *taskMessage) claim(target *Target) *job {
	v, ctx := target.Version, m.worker.work
	if target.Resumable {
		ctx = m.worker.pulling
	}
	var verdict task.Verdict
	m.attempt, verdict = m.offer.Claim(ctx)
	if m.attempt == nil {
		m.settle(verdict)
		return nil
	}
	request, err := m.attempt.Request()
	if err == nil {
		err = checkRequest(v, &request)
	}
	j := &job{origin: m, queued: m.delivery.Queued(), alone: m.offer.Suspect && !target.Delegates, Job: infer.Job{
		Request: request, Context: m.attempt.Context, RunTimeout: v.Tasks.Timeout, Lane: infer.Tasks, Progress: m.attempt.SetProgress,
	}}
	if m.offer.Due().After(j.queued) {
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
		m.attempt.Outage, m.attempt.MetUnloaded = j.target.breaker.outage(), j.MetUnloaded
	}
	m.worker.finishing.Add(1)
	if j.alone {
		m.finish(reply, interrupted)
	} else {
		go m.finish(reply, interrupted) // The unacked message keeps Stop waiting.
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
	finishing := w.finishing.Add(-1)
	if finishing == maxFinishing-1 {
		w.wakeSlots()
	}
	m.settle(verdict)
}

func (m *taskMessage) settle(verdict task.Verdict) {
	m.worker.settle(infer.Tasks, m.delivery, verdict.Apply)
}

// countLongTask counts an instance that runs tasks as occupied by them once they have lasted, until the returned function is called.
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
