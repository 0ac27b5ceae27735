package bulk

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// maxBuffered bounds the bytes of the rows that are read and not written, and rowOverhead makes it bound their number.
	maxBuffered = 64 << 20
	rowOverhead = 1 << 10
	// maxChunkSize keeps a request of several rows within one message.
	maxChunkSize = 512 << 10
	saveInterval = 500 * time.Millisecond
	// quietWait is how long a job goes without an answer before it says why.
	quietWait = 2 * time.Second
)

// chunk is neighbouring rows that share a request.
type chunk struct {
	rows []*row
	// sendable are the rows that have no error of their own yet.
	sendable []*row
	size     int64
	// done closes when the rest is set.
	done       chan struct{}
	text       []byte
	count, bad int
	firstError error
}

// takes reports whether the row can join the request. The rows of a typed model need not be alike.
func (c *chunk) takes(r *row, typed bool) bool {
	return r.err != nil || len(c.sendable) == 0 || slices.EqualFunc(c.sendable[0].inputs, r.inputs, func(a, b tensor.Tensor) bool {
		return a.Name == b.Name && (typed || a.Stacks(b)) && a.Rows() == 1 && b.Rows() == 1
	})
}

// pipeline has one goroutine that reads chunks, one for each that is with the model, and one that writes them in order.
type pipeline struct {
	*job
	sender   *sender
	inOrder  chan *chunk
	buffered *semaphore.Weighted
	// answerSize is the bytes that the answer to one row has lately taken.
	answerSize atomic.Int64
	running    sync.WaitGroup
	stop       context.CancelCauseFunc
}

func (j *job) run(ctx context.Context) error {
	ctx, stop := context.WithCancelCause(ctx)
	p := &pipeline{
		job: j, stop: stop, inOrder: make(chan *chunk, 2*MaxConcurrency), buffered: semaphore.NewWeighted(maxBuffered),
		sender: &sender{target: j.target, parameters: j.Parameters, priority: j.Priority, window: newWindow(j.Concurrency, j.target.Queue)},
	}
	defer p.running.Wait()
	defer stop(nil)
	skip, _ := j.out.Rows()
	p.running.Go(func() {
		if err := p.read(ctx, skip); err != nil {
			stop(err)
		} else {
			close(p.inOrder)
		}
	})
	if err := p.write(ctx); err != nil {
		if saveErr := j.out.Save(); saveErr != nil && !errors.Is(err, saveErr) {
			return errors.Join(err, saveErr)
		}
		return err
	}
	if rows, _ := j.out.Rows(); rows != j.total {
		return errors.Join(p.inputChanged(), j.out.Save())
	}
	return j.out.Finish()
}

func (p *pipeline) inputChanged() error { return fmt.Errorf("%s changed while the job ran", p.Input) }

func (p *pipeline) read(ctx context.Context, skip int64) error {
	c, limit, most := &chunk{}, 1, 1
	for source, err := range p.mapping.table.Rows(ctx) {
		if err != nil {
			return err
		}
		if skip > 0 {
			skip--
			p.offerCanary(source)
			continue
		}
		r := p.mapping.read(source)
		size := int64(r.size()) + p.answerSize.Load()
		if len(c.rows) > 0 && (len(c.rows) >= limit || c.size+size > maxChunkSize || !c.takes(r, p.target.Typed != nil)) {
			if err := p.launch(ctx, c); err != nil {
				return err
			}
			if most == 1 {
				most = p.target.requestRows() // A replica may have reported since.
			}
			c, limit = &chunk{}, min(most, p.sender.window.requestRows())
		}
		c.rows = append(c.rows, r)
		c.size += size
		if r.err == nil {
			c.sendable = append(c.sendable, r)
		}
	}
	return p.launch(ctx, c)
}

// offerCanary takes one from the rows of an earlier run, in case those that are left have no good one.
func (p *pipeline) offerCanary(source table.Row) {
	if p.sender.canary.Load() != nil {
		return
	}
	if r := p.mapping.read(source); r.err == nil {
		p.sender.canary.Store(&r.inputs)
	}
}

func (p *pipeline) launch(ctx context.Context, c *chunk) error {
	// A row beyond the bound is buffered alone.
	c.size, c.done = min(c.size, maxBuffered), make(chan struct{})
	if err := p.buffered.Acquire(ctx, c.size); err != nil {
		return context.Cause(ctx)
	}
	if err := p.sender.window.enter(ctx); err != nil {
		return err
	}
	p.running.Go(func() {
		defer p.sender.window.leave()
		if len(c.sendable) > 0 {
			if err := p.sender.bisect(ctx, c.sendable); err != nil {
				p.stop(err)
				return
			}
		}
		p.render(c)
		close(c.done)
	})
	select {
	case p.inOrder <- c:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (p *pipeline) render(c *chunk) {
	answered := 0
	for _, r := range c.rows {
		if r.err == nil {
			answered++
		} else if r.line > 0 {
			r.err = fmt.Errorf("%s: %w", p.mapping.table.Place(r.line), r.err)
		}
		text, failed := p.format.AppendRow(c.text, r.kept, r.outputs, r.err)
		c.text = text
		if failed {
			c.bad++
		}
		if c.firstError == nil && r.err != nil {
			c.firstError = r.err
			if r.line == 0 {
				c.firstError = fmt.Errorf("%s: %w", r.kept[0].Text, r.err)
			}
		}
	}
	if answered > 0 {
		p.answerSize.Store(int64(len(c.text)/answered + 1))
	}
	c.count, c.rows, c.sendable = len(c.rows), nil, nil
}

func (p *pipeline) write(ctx context.Context) error {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	_, pushed := p.target.node.Catalog.Records()
	if err := p.target.checkUnchanged(ctx); err != nil {
		return err
	}
	silence := silence{since: time.Now()}
	next, done := p.inOrder, (chan struct{})(nil)
	for c := (*chunk)(nil); ; {
		var err error
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case c = <-next:
			if c == nil {
				return p.checkInput()
			}
			next, done = nil, c.done
		case <-done:
			next, done = p.inOrder, nil
			select {
			case <-pushed:
				_, pushed = p.target.node.Catalog.Records()
				err = p.target.checkUnchanged(ctx)
			default:
			}
			if err == nil {
				err = p.add(c)
			}
		case <-ticker.C:
			if err = p.checkInput(); err == nil {
				err = errors.Join(p.out.Save(), p.watch(&silence))
			}
			p.progress.show(p.out.Rows())
		}
		if err != nil {
			return err
		}
	}
}

func (p *pipeline) checkInput() error {
	if p.mapping.table.Changed() {
		return p.inputChanged()
	}
	return nil
}

func (p *pipeline) add(c *chunk) error {
	p.buffered.Release(c.size)
	if _, failed := p.out.Rows(); failed == 0 && c.firstError != nil {
		p.progress.say("the first row to fail: %v", c.firstError)
	}
	return p.out.Add(c.text, c.count, c.bad)
}

// silence is the time since the job last got anywhere.
type silence struct {
	since time.Time
	steps int64
	said  string
}

// watch says what the job waits for, and gives up when that has lasted too long.
func (p *pipeline) watch(s *silence) error {
	rows, _ := p.out.Rows()
	if steps := rows + p.sender.answers.Load(); steps != s.steps {
		*s = silence{since: time.Now(), steps: steps}
	}
	if time.Since(s.since) < quietWait {
		return nil
	}
	obstacle := p.sender.obstacle()
	if obstacle != "" && p.MaxWait > 0 && time.Since(s.since) > p.MaxWait {
		return infer.Errorf(infer.Unavailable, "nothing was answered for %v (--max-wait): %s", p.MaxWait, obstacle)
	}
	if obstacle != "" && obstacle != s.said {
		p.progress.say("waiting: %s", obstacle)
		s.said = obstacle
	}
	return nil
}
