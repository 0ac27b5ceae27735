package batch

import (
	"errors"
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// A lowered limit doubles after this many large runs in a row have fitted. The wait doubles each time that was too soon.
const firstPatience, maxPatience = 100, 6400

// limit is the most rows that one run may have. It falls when the GPU runs out of memory, and
// recovers, since the cause may have been a few long inputs or another process.
type limit struct {
	rows, declared int
	// before is rows at the start of the batch in hand.
	before int
	// fitted counts the runs of more than half the limit since it last changed.
	fitted, patience int
	// onTrial is set from a rise until the next fall.
	onTrial bool
	log     *slog.Logger
}

func newLimit(rows int, log *slog.Logger) limit {
	return limit{rows: rows, declared: rows, patience: firstPatience, log: log}
}

func outOfMemory(err error) bool { return errors.Is(err, infer.ErrOutOfGPUMemory) }

// record takes the outcome of a run. After one of several rows has run out of memory, the limit is below that many.
func (l *limit) record(rows int, err error) {
	switch {
	case err == nil && rows > l.rows/2:
		l.fitted++
	case !outOfMemory(err):
	case rows > 1:
		l.rows, l.fitted = min(l.rows, (rows+1)/2), 0
	case rows == 1:
		// This row is to blame, and not the size of the batch that it came in.
		l.rows = l.before
	}
}

func (l *limit) beginBatch() { l.before = l.rows }

func (l *limit) endBatch() {
	switch {
	case l.rows < l.before:
		if l.onTrial {
			l.patience, l.onTrial = min(2*l.patience, maxPatience), false
		}
		l.log.Warn("a batch ran out of GPU memory and was run in parts; lowering this instance's row limit", "from", l.before, "to", l.rows)
	case l.fitted < l.patience:
	case l.rows == l.declared:
		l.fitted, l.patience, l.onTrial = 0, firstPatience, false
	default:
		l.rows, l.fitted, l.onTrial = min(2*l.rows, l.declared), 0, true
		l.log.Info("batches fit in GPU memory; raising this instance's row limit", "from", l.before, "to", l.rows)
	}
}
