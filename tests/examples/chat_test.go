//go:build full

package examples

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
)

func TestChatExample(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, "examples/chat")
	printed := pyclient.Run(t, mesh.Path("examples/chat/client.py"), m.HTTP)
	for _, line := range []string{`models: embed helpdesk rerank smol`, `smol: .*Paris`, `helpdesk: .*(8|eight) years`, `embed: 384 numbers`, `rerank: A cat sleeps`} {
		require.Regexp(t, line, printed)
	}
	m.Broker.Stop()
}
