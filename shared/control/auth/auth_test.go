package auth_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const secret = "canary-0123456789abcdef"

func open(t *testing.T, text string) (*auth.Keyring, error) {
	path := filepath.Join(t.TempDir(), "keys.yaml")
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return auth.Open(path)
}

func TestBadFilesAreRefusedWithoutQuotingAKey(t *testing.T) {
	good := "- {name: a, role: client, key: " + secret
	for text, want := range map[string]string{
		"":                               "no keys",
		"# none yet\n":                   "no keys",
		"[]":                             "no keys",
		"- \n":                           "entry 1: the name",
		secret:                           "line 1",
		"- " + secret + ": client":       "line 1",
		good:                             "line 1",
		good + ", rat: 1}":               `unknown field "rat"`,
		good + ", rate: 0}":              "rate is 0",
		good + ", rate: .nan}":           "rate is NaN",
		good + ", burst: 2}":             "burst needs a rate",
		good + ", sha256: ab}":           "either key or sha256",
		good + ", role: operator}":       "line 1",
		good + "}\n" + good + "}":        "entry 1 has the same key",
		good + ", rate: 1, burst: 0}":    "burst is 0",
		good + ", rate: " + secret + "}": "line 1",
		good + "}\n- {name: a, role: operator, key: x" + secret + "}": "the role client",
		"- {name: a, role: " + secret + "}":                           "client or operator",
		"- {name: a.b, role: client, key: " + secret + "}":            "the name must",
		"- {name: a, role: client}":                                   "either key or sha256",
		"- {name: a, role: client, key: short}":                       "at least 16",
		"- {name: a, role: client, sha256: " + secret + "}":           "64 hexadecimal",
		auth.Entry("a", auth.Client, ""):                              "empty key",
		strings.Repeat("#", 2<<20):                                    "larger than",
	} {
		_, err := open(t, text)
		require.ErrorContains(t, err, want, "%.100s", text)
		require.NotContains(t, err.Error(), secret)
	}
}

func TestKeysFilesSavedOnWindows(t *testing.T) {
	wide := []byte("\xff\xfe")
	for _, c := range auth.Entry("shop", auth.Client, secret) {
		wide = append(wide, byte(c), 0)
	}
	keys, err := open(t, string(wide))
	require.NoError(t, err)
	_, err = keys.Authenticate("Bearer " + secret)
	require.NoError(t, err)

	_, err = open(t, "- name: shop\n  role: client\n  key: \xe9"+secret)
	require.ErrorContains(t, err, "line 3 is not UTF-8")
	require.NotContains(t, err.Error(), secret)
}

func TestKeysAreFoundByValueOrDigest(t *testing.T) {
	made := auth.NewSecret()
	text := fmt.Sprintf("\ufeff- {name: shop, role: client, key: %s}\n---\n%s", secret, auth.Entry("007", auth.Operator, made))
	keys, err := open(t, strings.ReplaceAll(text, "\n", "\r\n"))
	require.NoError(t, err)
	for header, name := range map[string]string{"Bearer " + secret: "shop", "bearer  " + made: "007"} {
		key, err := keys.Authenticate(header)
		require.NoError(t, err)
		require.Equal(t, name, key.Name)
	}
	for _, header := range []string{"", "Bearer", "Bearer ", secret, "Basic " + secret, "Bearer " + secret + "x", fmt.Sprintf("Bearer %x", auth.Digest(made))} {
		_, err := keys.Authenticate(header)
		require.True(t, infer.HasCode(err, infer.Unauthenticated), header)
	}
}

func TestARefusalSaysWhenTheRateAllowsMore(t *testing.T) {
	keys, err := open(t, "- {name: a, role: client, rate: 0.25, burst: 2, key: "+secret+"}")
	require.NoError(t, err)
	synctest.Test(t, func(t *testing.T) {
		var waits []int
		for range 6 {
			wait, err := keys.Find(secret).Spend()
			require.Equal(t, wait > 0, infer.HasCode(err, infer.RateLimited))
			waits = append(waits, wait)
			time.Sleep(time.Duration(wait) * time.Second)
		}
		require.Equal(t, []int{0, 0, 4, 0, 4, 0}, waits)
	})
}
