package mesh

import (
	"strings"
	"sync"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"
)

// Tap records the body of every message that passes through the broker from now on. Its result ends the recording, and returns those bodies joined.
func (m *Mesh) Tap() (end func() string) {
	m.t.Helper()
	var mu sync.Mutex
	var traffic strings.Builder
	conn := m.Connect()
	_, err := conn.Subscribe(">", func(msg *nats.Msg) {
		mu.Lock()
		defer mu.Unlock()
		traffic.Write(msg.Data)
	})
	require.NoError(m.t, err)
	require.NoError(m.t, conn.Flush())
	return func() string {
		m.t.Helper()
		require.NoError(m.t, conn.Drain())
		Until(m.t, "the tap has seen everything", conn.IsClosed)
		mu.Lock()
		defer mu.Unlock()
		return traffic.String()
	}
}
