package ingress

import (
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestAKeysPriorityIsItsDefaultAndItsCeiling(t *testing.T) {
	t.Parallel()
	for ofKey, want := range map[string]string{"": "nnhnlh", "high": "hhhnlh", "normal": "nnnnln", "low": "llllll"} {
		var limit *infer.Priority
		if parsed, err := infer.ParsePriority(ofKey); err == nil {
			limit = &parsed
		}
		var got []byte
		for _, asked := range []string{"", "0", "High", "normal", "low", "1"} {
			priority, err := choosePriority(asked, spec.Levels{}, limit)
			require.NoError(t, err)
			got = append(got, priority.String()[0])
		}
		require.Equal(t, want, string(got), "a key with the priority %q", ofKey)
	}
	for _, bad := range []string{"urgent", "-1", "1.5", "true"} {
		require.ErrorContains(t, CheckPriority(bad), "give high, normal or low")
	}
}

func TestTritonsLevelsMapToPriorities(t *testing.T) {
	t.Parallel()
	for levels, want := range map[spec.Levels]string{ // For the numbers 0 to 6.
		{}: "nhnllll", {Count: 1, Default: 1}: "nnnnnnn", {Count: 2, Default: 1}: "nnlnnnn", {Count: 2, Default: 2}: "nhnnnnn",
		{Count: 3, Default: 1}: "hhnlhhh", {Count: 3, Default: 3}: "lhnllll", {Count: 5, Default: 3}: "nhhnlln",
	} {
		var got []byte
		for number := range 7 {
			priority, err := choosePriority(strconv.Itoa(number), levels, nil)
			require.NoError(t, err)
			got = append(got, priority.String()[0])
		}
		require.Equal(t, want, string(got), "%+v", levels)
	}
}
