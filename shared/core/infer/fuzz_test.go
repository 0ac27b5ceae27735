package infer_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/infer/infertest"
)

// Parameters have one spelling, which reads as itself.
func FuzzParameters(f *testing.F) {
	for _, text := range []string{
		`{"b": [1.50, null], "a": "<\u00e9\\"}`, `{"sequence_id": 18446744073709551615, "sequence_start": true}`, `{"sequence_id": "a", "sequence_end": 1}`,
		`{}}`, `{"a": 1}]`, `null`, `{"a": ` + strings.Repeat("[", 101) + strings.Repeat("]", 101) + `}`,
	} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		unchecked := infer.Parameters(text).Check()
		p, err := infer.ParseParameters([]byte(text))
		if infertest.Refused(t, err) {
			require.True(t, unchecked != nil || infer.HasCode(err, infer.TooLarge), "Check passes what cannot be read")
			return
		}
		require.True(t, text == "" || json.Valid([]byte(text)))
		again, err := p.Overlay(p)
		require.NoError(t, err)
		require.Equal(t, p, again)
		if infertest.Refused(t, p.Check()) {
			require.Error(t, unchecked)
		}
		if sequence, err := (&infer.Request{Parameters: p}).Sequence(); !infertest.Refused(t, err) {
			require.NotEmpty(t, sequence.ID)
		}
	})
}
