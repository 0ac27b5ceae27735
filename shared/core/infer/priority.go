package infer

import (
	"context"
	"maps"
	"slices"
	"strings"
)

// HeaderPriority is the key in a request's Headers that holds its priority, unless that is Normal. Callers use the same name.
const HeaderPriority = "Jetinfer-Priority"

// Priority says which of the waiting requests goes first. The greater one is the more urgent.
type Priority int8

// The priorities.
const (
	Low Priority = iota - 1
	Normal
	High
)

// Precedence is how many runs in a row more urgent work may have while less urgent work waits.
const Precedence = 8

// Priorities lists them, the most urgent first.
func Priorities() [3]Priority { return [...]Priority{High, Normal, Low} }

// Rank is the index of p in Priorities.
func (p Priority) Rank() int { return int(High - p) }

func (p Priority) String() string { return [...]string{"high", "normal", "low"}[p.Rank()] }

// ParsePriority reads a priority's name, in any letter case.
func ParsePriority(text string) (Priority, error) {
	for _, p := range Priorities() {
		if strings.EqualFold(text, p.String()) {
			return p, nil
		}
	}
	return Normal, Errorf(InvalidInput, "priority is %.40q; give high, normal or low", text)
}

// MarshalText writes the name.
func (p Priority) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText reads the name.
func (p *Priority) UnmarshalText(text []byte) (err error) {
	*p, err = ParsePriority(string(text))
	return err
}

// Priority is Normal for a request that names none.
func (r *Request) Priority() Priority {
	switch r.Headers[HeaderPriority] {
	case "high":
		return High
	case "low":
		return Low
	default:
		return Normal
	}
}

// WithPriority returns a copy of a request's headers that has the priority.
func WithPriority(headers map[string]string, p Priority) map[string]string {
	changed := make(map[string]string, len(headers)+1)
	maps.Copy(changed, headers)
	delete(changed, HeaderPriority)
	if p != Normal {
		changed[HeaderPriority] = p.String()
	}
	return changed
}

// InboxOwner starts the HeaderOwner of a NATS caller, and is followed by the name in its reply subject.
// Anyone can name another's inbox, so this must differ from the name that a key proves, which holds no space.
const InboxOwner = "inbox "

// Share is the requests that wait in one line: those of one key at one priority. The shares of a priority take turns.
// The zero value has the normal requests of callers without keys.
type Share struct {
	Priority Priority
	Key      string
}

// Share is the same for a key on every API.
func (r *Request) Share() Share {
	if len(r.Headers) == 0 {
		return Share{}
	}
	return Share{Priority: r.Priority(), Key: strings.TrimPrefix(r.Headers[HeaderOwner], InboxOwner)}
}

// Allowance is what a caller's key limits it to. The zero value has no limits.
type Allowance struct {
	// Priority, unless nil, is the default and the ceiling.
	Priority *Priority `json:"priority,omitempty"`
	// Models, unless empty, are the only ones that the caller may see and call. What those call in turn is not limited.
	Models []string `json:"models,omitempty"`
}

// Allows reports whether the caller may use a model.
func (a Allowance) Allows(model string) bool {
	return len(a.Models) == 0 || slices.Contains(a.Models, model)
}

// Permit gives Forbidden for a model that the caller may not use, whether or not that exists.
func (a Allowance) Permit(model string) error {
	if a.Allows(model) {
		return nil
	}
	return Errorf(Forbidden, "this key may not use model %.200q; it is limited to %s", model, strings.Join(a.Models, ", "))
}

// Equal reports whether two allowances have the same limits. Their models must be in the same order.
func (a Allowance) Equal(b Allowance) bool {
	samePriority := a.Priority == b.Priority || a.Priority != nil && b.Priority != nil && *a.Priority == *b.Priority
	return samePriority && slices.Equal(a.Models, b.Models)
}

type allowanceKey struct{}

// WithAllowance notes the caller's limits, in place of any that ctx has.
func WithAllowance(ctx context.Context, a Allowance) context.Context {
	if a.Equal(AllowanceOf(ctx)) {
		return ctx
	}
	return context.WithValue(ctx, allowanceKey{}, a)
}

// AllowanceOf gives the limits of the caller whom ctx serves.
func AllowanceOf(ctx context.Context) Allowance {
	a, _ := ctx.Value(allowanceKey{}).(Allowance)
	return a
}
