package pyenv_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// recordInstallers puts a program of that name alone on PATH. It passes for a Python, and installs
// nothing. The returned function gives the variables of each call so far, by its arguments.
func recordInstallers(t *testing.T, programs ...string) func() map[string]string {
	bin := t.TempDir()
	seen := filepath.Join(bin, "seen")
	script := `#!/bin/sh
{ echo "$*"; echo @@; /usr/bin/env; echo @@@; } >>'` + seen + `'
case "$*" in
*venv.create*) echo "$4" ;;
*"import pip"*) echo "$0" ;;
*) echo '{"path": "` + bin + `/python3", "version": [3, 12, 0]}' ;;
esac
`
	for _, program := range programs {
		require.NoError(t, os.WriteFile(filepath.Join(bin, program), []byte(script), 0o755))
	}
	t.Setenv("PATH", bin)
	t.Setenv("JETINFER_PYTHON", "")
	t.Setenv("JETINFER_CACHE", t.TempDir())
	return func() map[string]string {
		text, err := os.ReadFile(seen)
		require.NoError(t, err)
		calls := map[string]string{}
		for call := range strings.SplitSeq(strings.TrimSuffix(string(text), "@@@\n"), "@@@\n") {
			arguments, variables, _ := strings.Cut(call, "@@")
			calls[arguments] = variables
		}
		return calls
	}
}

func TestInstallersGetOnlyWhatTheyNeed(t *testing.T) {
	for name := range strings.FieldsSeq(`JETINFER_NATS JETINFER_WEBHOOK_SECRET NATS_PASSWORD OTEL_EXPORTER_OTLP_HEADERS HF_TOKEN HUGGING_FACE_HUB_TOKEN
		AWS_SECRET_ACCESS_KEY OPENAI_API_KEY DATABASE_URL MY_OWN UV_PUBLISH_TOKEN CARGO_REGISTRY_TOKEN GIT_TOKEN`) {
		t.Setenv(name, "a secret")
	}
	needed := strings.Fields(`PIP_CERT PIP_INDEX_URL UV_DEFAULT_INDEX UV_INDEX_CORP_PASSWORD https_proxy NO_PROXY SSL_CERT_FILE REQUESTS_CA_BUNDLE
		NETRC SSH_AUTH_SOCK CC CMAKE_ARGS CUDA_HOME BUILD_FAST BUILD_SMALL`)
	for _, name := range needed {
		t.Setenv(name, "kept")
	}
	t.Setenv("JETINFER_INSTALLER_ENV", "BUILD_FAST, BUILD_SMALL,JETINFER_NATS")
	for _, programs := range [][]string{{"uv", "python3"}, {"python3"}} {
		calls := recordInstallers(t, programs...)
		require.NoError(t, pyenv.InstallPackage(t.Context(), "any", t.TempDir(), quiet()))
		_, _ = pyenv.Interpreter(t.Context(), pyenv.Requirements{}, quiet()) // Without uv, it misses the environment's Python.
		require.GreaterOrEqual(t, len(calls()), 4)
		for arguments, variables := range calls() {
			require.NotContains(t, variables, "a secret", arguments)
			for _, name := range needed {
				require.Contains(t, variables, "\n"+name+"=kept\n", arguments)
			}
		}
	}
	require.Contains(t, pyenv.Environ(), "HF_TOKEN=a secret", "a model may load from the Hub itself")
}

func TestRequirementsGetTheVariablesThatTheyName(t *testing.T) {
	calls := recordInstallers(t, "uv", "python3")
	t.Setenv("INDEX_PASSWORD", "named")
	t.Setenv("NATS_PASSWORD", "a secret")
	t.Setenv("HF_TOKEN", "a secret")
	dir := t.TempDir()
	list := "--extra-index-url https://${NATS_PASSWORD}:${INDEX_PASSWORD}@index.invalid\nany @ https://${INDEX_PASSWORD}@index.invalid/a.zip # ${HF_TOKEN}\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "requirements.txt"), []byte(list), 0o644))
	_, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Dir: dir}, quiet())
	require.NoError(t, err)
	var named []string
	for arguments, variables := range calls() {
		require.NotContains(t, variables, "a secret")
		if strings.Contains(variables, "INDEX_PASSWORD=named") {
			named = append(named, arguments)
			require.Contains(t, variables, "https://${NATS_PASSWORD}:named@index.invalid")
		}
	}
	require.NotEmpty(t, named)
	for _, arguments := range named {
		require.Contains(t, arguments, "pip install")
	}
}
