package child

import (
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Any caller can cause refusals at will. So each place that raises them is logged refusalBurst
// times, and then once in each refusalInterval. Places beyond maxRefusalPlaces count as one.
const (
	refusalBurst     = 5
	refusalInterval  = 5 * time.Second
	maxRefusalPlaces = 32
)

// reporter logs the exceptions of one instance's predict. It is safe for concurrent use.
type reporter struct {
	log *slog.Logger
	// messages is as Program.LogMessages.
	messages bool

	mu       sync.Mutex // guards refusals
	refusals map[string]*refusals
}

type refusals struct {
	limiter *rate.Limiter
	// unlogged counts those since the last that was logged.
	unlogged int
}

func newReporter(program Program, log *slog.Logger) *reporter {
	return &reporter{log: log, messages: program.LogMessages, refusals: map[string]*refusals{}}
}

// describe gives as much of a failure as the log may have.
func (r *reporter) describe(f failure) string {
	if r.messages {
		return f.String()
	}
	return f.forLog()
}

// refused logs a ValueError or a callee's refusal, which is as often a bug in the model as a mistake of the caller's.
func (r *reporter) refused(f failure) {
	if f.Traceback == "" {
		return // The host refused the input before the model ran.
	}
	message := "predict raised ValueError, so the caller gets invalid_input: "
	if f.Code != "" {
		message = "a model that predict called refused its inputs, so the caller gets invalid_input: "
	}
	switch unlogged, due := r.admit(f.Places); {
	case due && unlogged > 0:
		r.log.Warn(message+r.describe(f), "more_since_last", unlogged)
	case due:
		r.log.Warn(message + r.describe(f))
	}
}

func (r *reporter) admit(place string) (unlogged int, due bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.refusals[place] == nil && len(r.refusals) >= maxRefusalPlaces {
		place = ""
	}
	seen := r.refusals[place]
	if seen == nil {
		seen = &refusals{limiter: rate.NewLimiter(rate.Every(refusalInterval), refusalBurst)}
		r.refusals[place] = seen
	}
	due = seen.limiter.Allow()
	if !due {
		seen.unlogged++
		return 0, false
	}
	unlogged, seen.unlogged = seen.unlogged, 0
	return unlogged, true
}
