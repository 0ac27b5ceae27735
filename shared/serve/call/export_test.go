package call

import "github.com/jetinfer/jetinfer/shared/core/spec"

// Learned says whether a version's pace is being measured, and how many callers have left since its last answer. The version must have a call out.
func (c *Caller) Learned(v *spec.Version) (paced bool, leavers int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := c.backlogs[v.Key()]
	for _, s := range b.shares {
		leavers += s.leavers
	}
	return !b.latest.IsZero(), leavers
}
