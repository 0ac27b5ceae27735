package suggest_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

func TestNearest(t *testing.T) {
	keys := []string{"inputs", "outputs", "name", "datatype", "max_rows", "max_wait", "x"}
	for word, want := range map[string]string{
		"input": "inputs", "output": "outputs", "INPUTS": "inputs", "anme": "name", "type": "datatype",
		"maxRows": "max_rows", "max-wait": "max_wait", "X": "x",
		"y": "", "colour": "", "": "", strings.Repeat("name", 100): "",
	} {
		got, ok := suggest.Nearest(word, keys)
		require.Equal(t, want, got, word)
		require.Equal(t, want != "", ok, word)
	}
}

func TestHint(t *testing.T) {
	require.Equal(t, `did you mean "mean"?`, suggest.Hint("maen", []string{"mean", "best"}))
	require.Equal(t, `choose from "mean", "best"`, suggest.Hint("sum", []string{"mean", "best"}))
	require.Equal(t, "there are none", suggest.Hint("sum", nil))
	require.Contains(t, suggest.Hint("sum", strings.Fields(strings.Repeat("a ", 30))), `"a" and 6 more`)
}
