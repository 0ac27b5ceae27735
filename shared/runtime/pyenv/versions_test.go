package pyenv

import (
	"testing"

	"github.com/stretchr/testify/require"
)

func TestVersionRanges(t *testing.T) {
	for text, want := range map[string]bool{
		"": true, "3": true, "3.12": true, "3.1": false, "3.12.4": true, "3.12.5": false, "==3.12": false, "==3.12.*": true, "!=3.12.*": false,
		">= 3.10, <4": true, ">3.12": true, "<=3.12": false, "~=3.11": true, "~=3.11.0": false, "~=3.12.5": false, ">=3.12.0rc1": true, "<3.13.dev0": true,
	} {
		allowed, err := parseRange(text)
		require.NoError(t, err, text)
		require.Equal(t, want, allowed.has(release{3, 12, 4}), text)
	}
}

func TestVersionFile(t *testing.T) {
	for text, want := range map[string]string{
		"3.10\n": "3.10", "\ufeff# pinned\r\n3.12.4\r\n3.11\r\n": "3.12", "cpython-3.13.1-linux-x86_64-gnu": "3.13", "3.11.7/envs/ml": "3.11",
		">=3.11": ">=3.11", "system\n": "", "": "",
	} {
		got, err := ParseVersionFile([]byte(text))
		require.NoError(t, err, text)
		require.Equal(t, want, got, text)
	}
	for text, want := range map[string]string{"3.9.18": "3.10 or newer", "pypy3.10": "CPython", "my-env": "CPython", "3.13t": "CPython"} {
		_, err := ParseVersionFile([]byte(text))
		require.ErrorContains(t, err, want, text)
	}
}
