package status

import (
	"encoding/json"
	"strings"
	"time"
)

const (
	// A memo keeps what was asked for in this turn or the last. A turn ends after memoTurn, or with memoBytes of text.
	memoTurn  = 3 * reportInterval
	memoBytes = 2 << 20
)

// memo decodes a text only once, however often it comes. Nearly all of an idle model's part of a report is the same as a second ago.
type memo[T any] struct {
	current, last map[string]*decoded[T]
	began         time.Time
	bytes         int
}

type decoded[T any] struct {
	text  string
	value T
}

// decode returns nil for JSON that is no T, or that fails the check. The result is shared, and must not be changed.
func (m *memo[T]) decode(text string, check func(*T) bool) *T {
	if d := m.current[text]; d != nil {
		return &d.value
	}
	d := m.last[text]
	if d == nil {
		d = &decoded[T]{text: strings.Clone(text)} // It would keep the whole report alive.
		if json.Unmarshal([]byte(text), &d.value) != nil || !check(&d.value) {
			return nil
		}
	}
	if m.bytes > memoBytes || time.Since(m.began) > memoTurn {
		m.last, m.current, m.began, m.bytes = m.current, make(map[string]*decoded[T], len(m.current)), time.Now(), 0
	}
	m.current[d.text] = d
	m.bytes += len(text)
	return &d.value
}
