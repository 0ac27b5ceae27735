package engine

import (
	"encoding/json"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// NeedsLlama reports whether a version runs on llama.cpp, which jetinfer does not install by itself.
func NeedsLlama(v *spec.Version) bool {
	var s settings
	return v.Runtime == spec.RuntimeEngine && json.Unmarshal(v.With, &s) == nil && s.Engine == llamaCpp
}
