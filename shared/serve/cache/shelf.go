package cache

import (
	"container/list"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

const (
	// entrySize is what an entry takes with its places in the map and the list, and partSize what each tensor, source or member adds.
	entrySize, partSize = 640, 160
	// largestPart is the part of a shelf that one answer may take, so that a few large ones cannot push out all others.
	largestPart = 4
	// maxVariants bounds the answers to one request, of which each draw of its steps' versions has one.
	maxVariants = 8
)

// entry is a kept answer. Only its place ever changes.
type entry struct {
	key     key
	frame   wire.Frame
	basis   basis
	expires time.Time
	size    int64
	place   *list.Element
}

// newEntry returns nil for an answer that must not be kept, or is too large.
func newEntry(f *flight, request *transport.Request, reply infer.Reply) *entry {
	b, sound := basisOf(request, reply.Report, f.state)
	if !sound {
		return nil
	}
	parts := len(reply.Outputs) + len(reply.Report.Sources.Models)
	for _, members := range reply.Report.Members {
		parts += 1 + len(members)
	}
	limits, size := request.Version.Cache, int64(entrySize+parts*partSize+tensor.DataSize(reply.Outputs)+len(reply.Report.Parameters))
	if size > limits.MaxBytes/largestPart {
		return nil
	}
	e := &entry{key: f.key, basis: b, expires: time.Now().Add(limits.TTL), size: size}
	e.frame.Final, e.frame.Report = true, &infer.Report{Members: reply.Report.Members, Sources: reply.Report.Sources, Parameters: reply.Report.Parameters}
	// An output is often a few rows of a batch or a part of a message, all of which it would keep in memory.
	e.frame.Outputs = make([]tensor.Tensor, len(reply.Outputs))
	for i, output := range reply.Outputs {
		data := slices.Clone(output.Data)
		e.size += int64(cap(data) - len(data))
		e.frame.Outputs[i] = tensor.Tensor{Name: strings.Clone(output.Name), Datatype: output.Datatype, Shape: slices.Clone(output.Shape), Data: slices.Clip(data)}
	}
	return e
}

// shelf has one revision's answers, and drops those that were used least lately to stay within its bound. Cache.mu guards it.
type shelf struct {
	entries map[key][]*entry
	// order has the entries, the latest to be used first.
	order           list.List
	bytes, maxBytes int64
	gauge           *atomic.Int64
}

func newShelf(maxBytes int64, gauge *atomic.Int64) *shelf {
	return &shelf{entries: map[key][]*entry{}, maxBytes: maxBytes, gauge: gauge}
}

func (s *shelf) get(k key, state State, now time.Time) *entry {
	roll := dice{state: state}
	for _, e := range s.entries[k] {
		if now.Before(e.expires) && e.basis.holds(state) && roll.match(&e.basis) {
			s.order.MoveToFront(e.place)
			return e
		}
	}
	return nil
}

// put replaces the answer of the same draw.
func (s *shelf) put(e *entry) {
	variants := s.entries[e.key]
	if i := slices.IndexFunc(variants, func(old *entry) bool { return slices.Equal(old.basis.draws, e.basis.draws) }); i >= 0 {
		s.remove(variants[i])
	} else if len(variants) == maxVariants {
		s.remove(variants[0])
	}
	s.entries[e.key], e.place = append(s.entries[e.key], e), s.order.PushFront(e)
	s.charge(e.size)
	for s.bytes > s.maxBytes {
		s.remove(s.oldest())
	}
}

func (s *shelf) forget(k key) {
	for len(s.entries[k]) > 0 {
		s.remove(s.entries[k][0])
	}
}

// dropExpired looks only at the end of the order. Every entry gets there, at most one lifetime after its last use.
func (s *shelf) dropExpired(now time.Time) {
	for s.order.Len() > 0 && !now.Before(s.oldest().expires) {
		s.remove(s.oldest())
	}
}

func (s *shelf) oldest() *entry { return s.order.Back().Value.(*entry) }

func (s *shelf) remove(e *entry) {
	s.order.Remove(e.place)
	s.charge(-e.size)
	s.entries[e.key] = slices.DeleteFunc(s.entries[e.key], func(other *entry) bool { return other == e })
	if len(s.entries[e.key]) == 0 {
		delete(s.entries, e.key)
	}
}

func (s *shelf) charge(bytes int64) {
	s.bytes += bytes
	s.gauge.Add(bytes)
}
