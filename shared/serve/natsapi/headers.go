package natsapi

import (
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const ownPrefix = "jetinfer-"

// requestHeaders are those with jetinfer's prefix that a caller may send.
var requestHeaders = []string{
	wire.HeaderVersion, wire.HeaderTimeout, infer.HeaderPriority, wire.HeaderParameters, infer.HeaderTimings,
	wire.HeaderObject, wire.HeaderStream, wire.HeaderWindow, wire.HeaderDelay, wire.HeaderWait,
}

// knownHeaders also has those that the broker's relay adds, which are never suggested.
var knownHeaders = append(slices.Clone(requestHeaders), wire.HeaderRelayed, wire.HeaderKeyPriority)

// checkHeaders refuses a header of ours that is misspelt or has two values, since the caller would take the answer
// for that of another request. All others are left alone: brokers and tracing add their own.
func checkHeaders(headers map[string][]string) error {
	given := map[int]string{}
	for name, values := range headers {
		if len(name) < len(ownPrefix) || !strings.EqualFold(name[:len(ownPrefix)], ownPrefix) {
			continue
		}
		index := slices.IndexFunc(knownHeaders, func(known string) bool { return strings.EqualFold(known, name) })
		if index < 0 {
			return infer.Errorf(infer.InvalidInput, "the header %.60q is unknown; %s", name, headerHint(name))
		}
		for _, value := range values {
			if earlier, ok := given[index]; ok && earlier != value {
				return infer.Errorf(infer.InvalidInput, "the header %s has two values; give it once", knownHeaders[index])
			}
			given[index] = value
		}
	}
	return nil
}

// headerHint compares names without their prefix, which would make any two of them look alike.
func headerHint(name string) string {
	var words []string
	for _, known := range requestHeaders {
		words = append(words, known[len(ownPrefix):])
	}
	if nearest, ok := suggest.Nearest(name[len(ownPrefix):], words); ok {
		return "did you mean " + requestHeaders[slices.Index(words, nearest)] + "?"
	}
	return "choose from " + strings.Join(requestHeaders, ", ")
}
