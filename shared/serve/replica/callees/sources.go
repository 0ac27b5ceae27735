package callees

import (
	"maps"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// strayCall is the latest call of a model that the code has made outside any run, as a background task does. Nothing tells
// which answers rest on it, so all of them count as if they did.
type strayCall struct {
	sources []infer.Source
	ended   time.Time
}

// inheritCacheUse has a run's calls keep the limits of all its requests, and asks for sources if any of them does.
func inheritCacheUse(headers map[string]string, jobs []*infer.Job) {
	var use infer.CacheUse
	for _, j := range jobs {
		use = use.And(j.CacheUse())
		if j.Headers[infer.HeaderOwner] != jobs[0].Headers[infer.HeaderOwner] {
			use = use.And(infer.SharedOnly)
		}
		if j.WantsSources() {
			headers[infer.HeaderSources] = "true"
		}
	}
	if use != "" {
		headers[infer.HeaderCache] = string(use)
	}
}

// noteSources takes the report with which a call has succeeded.
func (c *caller) noteSources(callee infer.Source, report *infer.Report) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unanswered--
	if c.headers[infer.HeaderSources] != "" {
		c.sources = c.sources.WithCall(callee, report)
	}
}

// passSources gives the run's requests what it has called. The code may have made up for a call that has no answer, which is not worth keeping.
func (c *caller) passSources() {
	c.mu.Lock()
	sources := c.sources
	sources.Fleeting = sources.Fleeting || c.unanswered > 0
	c.mu.Unlock()
	if len(c.jobs) == 0 {
		c.noteStray(sources)
		return
	}
	for _, j := range c.jobs {
		if j.WantsSources() {
			j.Calls.Sources = j.Calls.Sources.Plus(sources)
		}
	}
}

// noteStray ignores the calls of a load, whose results the instance keeps whatever is pushed later.
func (l *Link) noteStray(sources infer.Sources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.loaded {
		return
	}
	now := time.Now()
	if sources.Fleeting {
		l.strayFleeting = now
	}
	if len(sources.Models) > 0 {
		l.strays[sources.Models[0].Model] = strayCall{sources.Models, now}
	}
}

// StraySources is what a request that began at the given time may owe to calls outside any run. It has the
// revisions of those that have ended since then, and only the models of earlier ones, which may be called again.
func (l *Link) StraySources(began time.Time) (sources infer.Sources) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sources.Fleeting = l.strayFleeting.After(began)
	for _, model := range slices.Sorted(maps.Keys(l.strays)) {
		stray := l.strays[model]
		for _, source := range stray.sources {
			if stray.ended.Before(began) {
				source = infer.Source{Model: source.Model}
			}
			sources = sources.With(source)
		}
	}
	return sources
}
