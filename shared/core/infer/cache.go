package infer

import "slices"

// HeaderCache is the key in a request's Headers that holds its CacheUse. In an API's answer it holds the CacheResult.
const HeaderCache = "Jetinfer-Cache"

// HeaderSources is the key in a request's Headers that asks for Sources in the Report. Only a cache sets it.
const HeaderSources = "Jetinfer-Sources"

// HeaderPush is the key in a request's Headers that names the state of the registry which the calls of a model's own code see.
const HeaderPush = "Jetinfer-Push"

// HeaderShadow is the key in the Headers of a copy for a shadow version, and of all the calls that it leads to. It holds that model's name.
const HeaderShadow = "Jetinfer-Shadow"

// IsCopy reports whether only a shadow's comparison waits for the request.
func (r *Request) IsCopy() bool { return r.Headers[HeaderShadow] != "" }

// CacheUse limits what caches may do for a request, and for the calls that it leads to. The zero value limits nothing.
type CacheUse string

// The limits.
const (
	// NoCache has the model run, and lets its answer replace the one that is kept.
	NoCache CacheUse = "no-cache"
	// NoStore neither reads a cache nor writes it.
	NoStore CacheUse = "no-store"
	// SharedOnly is for a call that is made for several owners at once, which only a shared cache may serve.
	SharedOnly CacheUse = "shared-only"
)

// CacheUse is empty for most requests.
func (r *Request) CacheUse() CacheUse { return CacheUse(r.Headers[HeaderCache]) }

// And gives a use that keeps both limits.
func (u CacheUse) And(other CacheUse) CacheUse {
	switch {
	case u == "":
		return other
	case other == "" || other == u:
		return u
	default:
		return NoStore
	}
}

// CacheResult says whether a model with a cache ran for a request. Its values are public.
type CacheResult string

// The results.
const (
	// Hit is an answer that was kept, or that an identical request in flight has paid for.
	Hit  CacheResult = "hit"
	Miss CacheResult = "miss"
)

// Cached reports whether the reply is a Hit.
func (r Reply) Cached() bool { return r.Report != nil && r.Report.Cached }

// maxSources keeps a Report within a message.
const maxSources = 256

// Source is a model that has had a part in an answer.
type Source struct {
	Model string `json:"model"`
	// Revision is empty for a model that may have had a part in any of its versions.
	Revision string `json:"revision,omitempty"`
	// Drawn means that the model's traffic chose the version.
	Drawn bool `json:"drawn,omitempty"`
}

// Sources says what an answer depends on besides its request, which is how a cache knows when the answer is out of date.
type Sources struct {
	// Models has the one that answered, and all that it called at any depth.
	Models []Source `json:"models,omitempty"`
	// Fleeting marks an answer that the same request need not get again: a call failed on the way, or went to a sequence.
	Fleeting bool `json:"fleeting,omitempty"`
}

// WantsSources reports whether the answer may end up in a cache, alone or as a part of another.
func (r *Request) WantsSources() bool { return r.Headers[HeaderSources] != "" }

// With returns s and more. Neither is changed, so a Report that has been handed on stays as it is.
func (s Sources) With(more ...Source) Sources {
	s.Models = slices.Clip(s.Models)
	for _, source := range more {
		switch {
		case slices.Contains(s.Models, source):
		case len(s.Models) < maxSources:
			s.Models = append(s.Models, source)
		default:
			s.Fleeting = true
		}
	}
	return s
}

// Plus joins the sources of two parts of an answer.
func (s Sources) Plus(other Sources) Sources {
	s.Fleeting = s.Fleeting || other.Fleeting
	return s.With(other.Models...)
}

// WithCall adds a call that has succeeded. An answer that names no sources cannot be vouched for.
func (s Sources) WithCall(callee Source, report *Report) Sources {
	if report == nil || len(report.Sources.Models) == 0 {
		s.Fleeting = true
		return s
	}
	return s.With(callee).Plus(report.Sources)
}

// IsZero reports whether s says nothing.
func (s Sources) IsZero() bool { return len(s.Models) == 0 && !s.Fleeting }
