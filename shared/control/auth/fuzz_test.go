package auth

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A keys file gives keys that have a name and a role, or an error that quotes no key.
func FuzzKeysFile(f *testing.F) {
	const secret = "jk_neverInAnErrorMessage"
	f.Add(Entry("ci", "operator", "another"), "")
	f.Add("- name: a\n  role: client\n  key: ", "\n  rate: 0.5\n  burst: 2\n---\n- &b {name: b, <<: *b}\n")
	f.Add("- {name: a, role: !!str client, key: \"", "\", rate: [.nan]}")
	f.Fuzz(func(t *testing.T, before, after string) {
		keys, err := parse([]byte(before + secret + after))
		if err != nil && strings.HasSuffix(before, "key: ") {
			require.NotContains(t, err.Error(), secret)
		}
		for _, key := range keys {
			require.NoError(t, CheckHolder(key.Name, key.Role))
		}
	})
}
