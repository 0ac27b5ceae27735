package pyenv_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/pyenv"
)

func TestInstallersGetNoCredentials(t *testing.T) {
	for _, name := range []string{"JETINFER_NATS", "JETINFER_WEBHOOK_SECRET", "JETINFER_API_KEY", "NATS_PASSWORD"} {
		t.Setenv(name, "secret")
	}
	t.Setenv("PIP_CERT", "kept")
	t.Setenv("JETINFER_PYTHON", "")
	for _, program := range []string{"uv", "python3"} {
		bin := t.TempDir()
		seen := filepath.Join(bin, "seen")
		script := "#!/bin/sh\necho \"$PIP_CERT $JETINFER_NATS$JETINFER_WEBHOOK_SECRET$JETINFER_API_KEY$NATS_PASSWORD\" >>'" + seen + "'\n"
		require.NoError(t, os.WriteFile(filepath.Join(bin, program), []byte(script), 0o755))
		t.Setenv("PATH", bin)
		require.NoError(t, pyenv.InstallPackage(t.Context(), "any", t.TempDir(), quiet()))
		_, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{}, quiet())
		require.Error(t, err, "the script is no Python")
		calls, err := os.ReadFile(seen)
		require.NoError(t, err)
		require.Regexp(t, `^(kept \n){2,}$`, string(calls), program)
	}
}
