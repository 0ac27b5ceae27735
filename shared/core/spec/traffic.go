package spec

import (
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Cache has a version's callers keep its answers.
type Cache struct {
	TTL time.Duration `json:"ttl"`
	// MaxBytes bounds what each caller keeps.
	MaxBytes int64 `json:"max_bytes"`
	// Shared lets one key's request be answered with what was computed for another's.
	Shared bool `json:"shared,omitempty"`
}

// Repeatable reports whether a request may be answered from a cache, or copied to a shadow. Order and sessions rule both out.
func (v *Version) Repeatable(request *infer.Request) bool { return !v.Ordered && !v.InSession(request) }

// Shadow has a share of a model's calls copied to a version that Traffic leaves out, and the answers compared. The zero value is none.
type Shadow struct {
	Version int     `json:"version"`
	Share   float64 `json:"share"`
	// Tolerance is how far two floats may be apart: absolutely up to a size of 1, and relatively above that.
	Tolerance float64 `json:"tolerance"`
}

// Shadowed reports whether any calls are copied.
func (m *Model) Shadowed() bool { return m.Shadow.Version != 0 }
