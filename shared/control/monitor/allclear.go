package monitor

import (
	"fmt"
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// AllClear words a survey that has no findings. Its JSON form is public.
type AllClear struct {
	// Kind is keeping_up, idle or unloaded.
	Kind   string `json:"kind"`
	Title  string `json:"title"`
	Detail string `json:"detail"`
}

// allClear is nil for a mesh without models.
func (s *scene) allClear() *AllClear {
	unloaded, busy := 0, false
	for _, d := range s.demands {
		if d.State == status.ConditionUnloaded {
			unloaded++
		}
		// lastEnded lets a monitor that has only just begun to watch agree with one that has seen the whole window.
		busy = busy || d.Rate > 0 || !d.idle() || time.Since(d.lastEnded) < window
	}
	verdict := &AllClear{Kind: "idle", Title: "Ready, and idle", Detail: "No requests in the last seconds."}
	switch {
	case len(s.demands) == 0:
		return nil
	case unloaded == len(s.demands):
		return &AllClear{Kind: "unloaded", Title: "Every model is unloaded", Detail: "Calls are refused until one is loaded."}
	case busy:
		verdict = &AllClear{Kind: "keeping_up", Title: "Everything is keeping up", Detail: "No model is saturated or failing."}
	}
	if unloaded > 0 {
		verdict.Detail += fmt.Sprintf(" Unloaded: %d of %d models.", unloaded, len(s.demands))
	}
	return verdict
}
