//go:build full

package webhook_test

import (
	"bytes"
	"log/slog"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// verifyScript makes the calls that docs/reference/tasks.md gives.
const verifyScript = `import sys
from standardwebhooks import Webhook
secret, *values = sys.argv[1:]
headers = dict(zip(["webhook-id", "webhook-timestamp", "webhook-signature"], values))
webhook = Webhook(secret if secret.startswith("whsec_") else secret.encode())
print(webhook.verify(sys.stdin.buffer.read(), headers)["state"])`

func TestThePythonLibraryVerifiesEachFormOfSecret(t *testing.T) {
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: []string{"standardwebhooks==1.4.2"}}, slog.New(slog.NewTextHandler(t.Output(), nil)))
	require.NoError(t, err)
	for _, secret := range []string{padded, unpadded, plain} {
		header, body := deliver(t, secret)
		cmd := exec.CommandContext(t.Context(), python, "-c", verifyScript, secret, header.Get("Webhook-Id"), header.Get("Webhook-Timestamp"), header.Get("Webhook-Signature"))
		cmd.Stdin = bytes.NewReader(body)
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Equal(t, "succeeded\n", string(output))
	}
}
