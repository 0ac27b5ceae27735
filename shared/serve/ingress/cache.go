package ingress

import (
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// HeaderCacheControl is the header, on every API, with which a caller bypasses caches.
const HeaderCacheControl = "Cache-Control"

// ParseCacheControl reads that header. Directives that it does not know are ignored, as HTTP asks.
// A caller who bounds an answer's age gets a new one, which is within any bound.
func ParseCacheControl(values ...string) (use infer.CacheUse) {
	for _, value := range values {
		for directive := range strings.SplitSeq(value, ",") {
			name, _, _ := strings.Cut(directive, "=")
			switch strings.ToLower(strings.TrimSpace(name)) {
			case "no-cache", "max-age":
				use = use.And(infer.NoCache)
			case "no-store":
				use = infer.NoStore
			}
		}
	}
	return use
}

// CacheResult is the value of infer.HeaderCache for an answer. It is empty for a stream, and for a version without a cache.
func (r Request) CacheResult(cached bool) infer.CacheResult {
	switch {
	case r.Version.Cache == nil || r.Stream:
		return ""
	case cached:
		return infer.Hit
	default:
		return infer.Miss
	}
}
