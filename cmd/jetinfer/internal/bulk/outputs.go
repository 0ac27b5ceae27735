package bulk

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// outputs are those that the rows can get. An engine gives its own JSON only to rows that are whole requests of OpenAI's.
func (m *mapping) outputs() []tensor.Info {
	v := m.version
	if v.Runtime != spec.RuntimeEngine || m.columns[slices.Index(tensor.NameList(v.Inputs), spec.EngineBody)] != nil {
		return v.Outputs
	}
	return slices.DeleteFunc(slices.Clone(v.Outputs), func(info tensor.Info) bool { return info.Name == spec.EngineAnswer })
}
