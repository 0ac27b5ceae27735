package auth

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

func TestAllowancesInTheKeysFile(t *testing.T) {
	t.Parallel()
	allowance, err := NewAllowance(Client, "Low", []string{"b", "a.1", "b"})
	require.NoError(t, err)
	entry := Entry("shop", Client, "0123456789abcdef")
	keys, err := parse([]byte(entry + Limits(allowance)))
	require.NoError(t, err)
	low := infer.Low
	require.Equal(t, infer.Allowance{Priority: &low, Models: []string{"a.1", "b"}}, keys[0].Allowance)

	for text, want := range map[string]string{
		entry + "  priority: urgent\n":                                          "priority must be high, normal or low",
		entry + "  models: []\n":                                                "models is empty",
		entry + "  models:\n":                                                   "models is empty",
		entry + "  models: digits\n":                                            "a list of models",
		entry + "  models: [a, '*']\n":                                          "item 2 of models",
		Entry("admin", Operator, "0123456789abcdef") + "  models: [a]\n":        "for a client's key",
		entry + "  models: [a]\n" + Entry("shop", Client, "another-0123456789"): "another priority or other models",
	} {
		_, err := parse([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}
