package pyenv

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// ClearSettings leaves pip and uv with no settings but those in the returned folder, which is XDG_CONFIG_HOME.
func ClearSettings(t *testing.T) string {
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); strings.HasPrefix(name, "PIP_") || strings.HasPrefix(name, "UV_") {
			t.Setenv(name, "")
			require.NoError(t, os.Unsetenv(name))
		}
	}
	home := t.TempDir()
	for _, name := range []string{"HOME", "XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "XDG_CACHE_HOME", "XDG_DATA_HOME"} {
		t.Setenv(name, filepath.Join(home, name))
	}
	t.Setenv("PIP_CONFIG_FILE", os.DevNull)
	t.Setenv("no_proxy", "127.0.0.1")
	return os.Getenv("XDG_CONFIG_HOME")
}

func TestHostSettings(t *testing.T) {
	type values = map[string]string
	const corp = "[[index]]\nname = 'my-corp'\nurl = 'http://uv.invalid'\n"
	for name, c := range map[string]struct {
		pip, uv   string
		variables values
		// want has variables of forPip and forUV, and the reasons for an installer.
		want values
	}{
		"pip's file": {pip: "\ufeff[global]\r\nindex-url: http://u:p#;@a.invalid\r\ntimeout = 7.5\r\nextra-index-url =\r\n  http://b.invalid\r\n  # http://c.invalid\r\n  http://d.invalid\r\n" +
			"trusted-host = b.invalid\r\nproxy = http://e.invalid\r\n[download]\r\npre = yes\r\n",
			want: values{"UV_DEFAULT_INDEX": "http://u:p#;@a.invalid", "UV_HTTP_TIMEOUT": "7", "UV_EXTRA_INDEX_URL": "http://b.invalid http://d.invalid",
				"UV_INSECURE_HOST": "b.invalid", "HTTPS_PROXY": "http://e.invalid", "UV_PRERELEASE": "", "UV_INDEX_STRATEGY": "unsafe-best-match", "pip": "", "uv": ""}},
		"indented": {pip: "[DEFAULT]\rpre = 1\r[global]\r  trusted-host = a.invalid\r\r    b.invalid\r  index-url = http://a.invalid\r",
			want: values{"PIP_INDEX_URL": "http://a.invalid", "PIP_TRUSTED_HOST": "a.invalid b.invalid", "PIP_PRE": "1"}},
		"uv's file": {pip: "[global]\nindex-url = http://pip.invalid", uv: "allow-insecure-host = ['https://uv.invalid:8']\n" + corp + "default = true",
			variables: values{"UV_INDEX_MY_CORP_USERNAME": "me", "UV_INDEX_MY_CORP_PASSWORD": "a/b"},
			want:      values{"PIP_INDEX_URL": "http://me:a%2Fb@uv.invalid", "PIP_TRUSTED_HOST": "uv.invalid:8", "uv": ""}},
		"a variable outranks a file": {uv: corp + "default = true", variables: values{"PIP_INDEX_URL": "http://pip.invalid", "PIP_PRE": "1", "PIP_USER": "1"},
			want: values{"UV_DEFAULT_INDEX": "http://pip.invalid", "UV_PRERELEASE": "allow", "PIP_USER": "", "pip": ""}},
		"uv's variables": {variables: values{"UV_INDEX_URL": "http://uv.invalid", "UV_PRERELEASE": "allow", "UV_OFFLINE": "1", "UV_FIND_LINKS": "/,http://f.invalid"},
			want: values{"PIP_INDEX_URL": "http://uv.invalid", "PIP_PRE": "1", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "file:///", "uv": ""}},
		"an index that outranks others": {variables: values{"UV_INDEX": "http://uv.invalid"}, want: values{"uv": "UV_INDEX", "UV_INDEX_STRATEGY": ""}},
		"only uv":                       {variables: values{"UV_EXCLUDE_NEWER": "2026-01-01", "UV_NO_BUILD": "0"}, want: values{"uv": "UV_EXCLUDE_NEWER"}},
		"only pip":                      {pip: "[install]\nprefer-binary = true", want: values{"pip": "pip's prefer-binary", "PIP_PREFER_BINARY": "true"}},
	} {
		t.Run(name, func(t *testing.T) {
			dir := ClearSettings(t)
			require.NoError(t, os.MkdirAll(filepath.Join(dir, "uv"), 0o755))
			require.NoError(t, os.WriteFile(filepath.Join(dir, "uv", uvFile), []byte(c.uv), 0o644))
			require.NoError(t, os.WriteFile(filepath.Join(dir, "pip.conf"), []byte(c.pip), 0o644))
			t.Setenv("PIP_CONFIG_FILE", filepath.Join(dir, "pip.conf"))
			for name, value := range c.variables {
				t.Setenv(name, value)
			}
			s, err := hostSettings()
			require.NoError(t, err)
			reasons := values{"pip": s.needsPip, "uv": s.uvReason()}
			for name, want := range c.want {
				require.Equal(t, want, s.forPip()[name]+s.forUV()[name]+reasons[name], name)
			}
		})
	}
}
