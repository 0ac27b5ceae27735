package safe_test

import (
	"encoding/json"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
)

func TestLines(t *testing.T) {
	require.Equal(t, `größe\x1b[2J\r`+"\n  "+`\u009b\u202e`, safe.Lines("größe\x1b[2J\r\n\u009b\u202e\n", "  "))
}

func TestJSONKeepsTheValue(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.String().Draw(t, "text") + "\x7f\u009b\U000e0001"
		text, err := json.Marshal(want)
		require.NoError(t, err)
		text = safe.JSON(text)
		for _, r := range string(text) {
			require.True(t, strconv.IsGraphic(r), "%q", text)
		}
		var got string
		require.NoError(t, json.Unmarshal(text, &got))
		require.Equal(t, want, got)
	})
}
