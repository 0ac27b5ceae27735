package infer

import (
	"iter"
	"strings"
)

// HeaderPins is the key in a request's Headers that holds its Pins. Only ensembles, and models that call others, set it.
const HeaderPins = "Jetinfer-Pins"

// Pins are the revisions that a step's request, and the requests that it causes in turn, must run on,
// separated by spaces. Without pins, a request runs on whichever revision its version has.
//
// Replicas switch to a push one by one, so pins are what keeps an ensemble's request on the models of one push:
//
//   - The ensemble picks the revisions of all its steps, at any depth, from one state of the registry.
//   - A replica runs a pinned request on that revision, whether it is the serving one or not.
//     It keeps a replaced revision loaded for as long as any process says that it has pinned it.
//   - A replica that does not have the revision answers Superseded, and has run nothing. If the revision is
//     still active, the replica is behind and the ensemble tries again. If not, the ensemble starts over.
type Pins string

// NewPins joins revisions, and keeps their order.
func NewPins(revisions []string) Pins { return Pins(strings.Join(revisions, " ")) }

// Pins is empty for a request that is not an ensemble's step.
func (r *Request) Pins() Pins { return Pins(r.Headers[HeaderPins]) }

// Allow reports whether a request with these pins may run on a revision.
func (p Pins) Allow(revision string) bool { return p == "" || strings.Contains(string(p), revision) }

// Revisions yields the pinned revisions in order.
func (p Pins) Revisions() iter.Seq[string] { return strings.FieldsSeq(string(p)) }
