package spec

import "github.com/jetinfer/jetinfer/shared/core/infer"

// Levels are Triton's numbers for priorities, of which 1 is the most urgent. The zero value is for a model that declares none.
type Levels struct {
	Count   int `json:"count"`
	Default int `json:"default"`
}

// Priority maps a number to a priority. As in Triton, 0 and a number beyond the last level mean the default level.
//
// The default level is normal, those before it are high, and those after it low. But with three levels or more, the first
// is always high and the last low, which keeps as many of them apart as can be. Without levels, 1 is high and 2 is normal.
func (l Levels) Priority(number int) infer.Priority {
	normal := 2
	switch {
	case l.Count > 2:
		normal = min(max(l.Default, 2), l.Count-1)
	case l.Count > 0:
		normal = l.Default
	}
	if l.Count > 0 && (number == 0 || number > l.Count) {
		number = l.Default
	}
	switch {
	case number == 0 || number == normal:
		return infer.Normal
	case number < normal:
		return infer.High
	default:
		return infer.Low
	}
}

// Levels are those of the version's config.pbtxt, if it has one.
func (v *Version) Levels() Levels {
	if v.Triton == nil {
		return Levels{}
	}
	return v.Triton.Levels
}

// ShareOf says in which line a request waits. Where order matters there is only one, since order outranks priorities and keys.
func (v *Version) ShareOf(r *infer.Request) infer.Share {
	if v.Ordered || v.Sequence != nil {
		return infer.Share{}
	}
	return r.Share()
}
