package bulk

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
)

func FuzzColumns(f *testing.F) {
	for _, list := range []string{"age,q1..q2", "2-4", "a,b", "4..1", "1..99999999999", "-1", ""} {
		f.Add(list)
	}
	source := &table.Table{Columns: []string{"Age", "q1", "q2", "a,b", "x-y", "q1"}}
	f.Fuzz(func(t *testing.T, list string) {
		infertest.Proportionate(t, len(list), func() {
			columns, err := selectColumns(source, list)
			require.True(t, err != nil || len(columns) > 0)
			for _, column := range columns {
				require.True(t, column >= 0 && column < len(source.Columns))
			}
		})
	})
}
