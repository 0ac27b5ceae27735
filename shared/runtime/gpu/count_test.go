package gpu

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestCountSets(t *testing.T) {
	require.Equal(t, 7, countSets([]int{5, 2, 0}, 1))
	require.Equal(t, 2, countSets([]int{5, 2, 0}, 2))
	require.Equal(t, 3, countSets([]int{2, 2, 2}, 2))
	require.Equal(t, 0, countSets([]int{5, 2, 0}, 3))
}

func TestModelsOfSeveralDevicesAllGetTurns(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := &simulation{totals: []int64{8 * gib, 8 * gib, 8 * gib}, tickets: 4}
		for i := range 4 {
			need := needing(rapid.Int64Range(3, 8).Draw(t, "memory"))
			need.Count = rapid.IntRange(1, 3).Draw(t, "count")
			s.entries = append(s.entries, entryOf(fmt.Sprint(i), need, int64(i+1), ""))
		}
		served := map[int]bool{}
		for range 30 {
			for _, i := range rapid.Permutation([]int{0, 1, 2, 3}).Draw(t, "order") {
				e := &s.entries[i]
				s.step(e)
				if e.Holds != "" {
					served[i] = true
					require.Len(t, e.Further, e.Need.Count-1)
				}
				for _, b := range s.boards() {
					require.LessOrEqual(t, b.reserved(b.holders), b.total)
				}
			}
		}
		require.Len(t, served, 4)
	})
}
