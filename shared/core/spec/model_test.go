package spec_test

import (
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestCheckName(t *testing.T) {
	for _, name := range []string{"a", "ResNet-50_v1.5", strings.Repeat("a", 100)} {
		require.NoError(t, spec.CheckName(name))
	}
	for _, name := range []string{"", ".a", "a.", "a..b", "a b", "a/b", "a~b", "*", ">", "é", "a\n", strings.Repeat("a", 101)} {
		require.ErrorContains(t, spec.CheckName(name), "cannot be a model's name")
	}
}

func TestPickFollowsTraffic(t *testing.T) {
	model := &spec.Model{Name: "m", Versions: []*spec.Version{{Number: 1}, {Number: 2}, {Number: 5}}}
	draw := func(number int) map[int]int {
		counts := map[int]int{}
		for range 10_000 {
			v, err := model.Pick(number)
			require.NoError(t, err)
			counts[v.Number]++
		}
		return counts
	}
	require.Equal(t, map[int]int{5: 10_000}, draw(0))
	require.Equal(t, model.Versions[2:], model.Defaults())

	model.Traffic = map[int]int{1: 9, 2: 1, 5: 0}
	counts := draw(0)
	require.InDelta(t, 1000, counts[2], 300) // Ten standard deviations.
	require.Zero(t, counts[5])
	require.Equal(t, model.Versions[:2], model.Defaults())
	require.Equal(t, map[int]int{5: 10_000}, draw(5))

	_, err := model.Pick(3)
	require.Equal(t, infer.Errorf(infer.NotFound, `model "m" has no version 3; it has 1, 2, 5`), err)
}

func TestCallsLooksAtEveryVersion(t *testing.T) {
	model := &spec.Model{Versions: []*spec.Version{{Ensemble: &spec.Ensemble{Steps: []spec.Step{{Model: "old"}}}}, {}}}
	require.True(t, model.Calls("old"))
	require.False(t, model.Calls("other"))
}

func TestSizes(t *testing.T) {
	for text, want := range map[string]spec.Size{
		"0": 0, "1_000": 1000, "12b": 12, "2k": 2000, "2KiB": 2048, "64MB": 64e6, "64 mib": 64 << 20, "1.5GiB": 3 << 29, "99999999TiB": math.MaxInt64,
	} {
		got, ok := spec.ParseSize(text)
		require.True(t, ok, text)
		require.Equal(t, want, got, text)
	}
	for _, text := range []string{"", "MiB", "-1", "1e3", "1iB", "1 PB", "1.MiB"} {
		_, ok := spec.ParseSize(text)
		require.False(t, ok, text)
	}
	for size, want := range map[spec.Size]string{0: "0 bytes", 1000: "1000 bytes", 1536 * spec.MiB: "1536MiB", 2 * spec.GiB: "2GiB"} {
		require.Equal(t, want, size.String())
	}
}
