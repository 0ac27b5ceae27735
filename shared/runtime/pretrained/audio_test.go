package pretrained_test

import (
	"log/slog"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

func TestARecordingThatIsCutShortIsRefused(t *testing.T) {
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"av==18.1.1"}}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	cmd := exec.CommandContext(t.Context(), python, "-B", "testdata/cut_audio.py")
	cmd.Env = append(pyenv.Environ(), "PYTHONPATH=classes")
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
}
