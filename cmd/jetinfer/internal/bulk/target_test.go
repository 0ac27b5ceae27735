package bulk

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestRowsShareNoRequestOfATritonPythonModel(t *testing.T) {
	for runtime, rows := range map[spec.Runtime]int{spec.RuntimePython: 8, spec.RuntimeTritonPython: 1} {
		v := &spec.Version{Runtime: runtime, Batch: &spec.Batch{MaxRows: 8}}
		require.Equal(t, rows, (&target{Version: v, parts: []*spec.Version{v}}).requestRows(), runtime)
	}
}
