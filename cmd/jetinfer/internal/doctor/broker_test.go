package doctor

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

func TestAnAbsentBrokerFailsOnlyIfItWasNamed(t *testing.T) {
	require.Equal(t, Note, unreachable(broker.Address{}, false, nats.ErrNoServers).Verdict)
	require.Equal(t, Fail, unreachable(broker.Address{}, true, nats.ErrNoServers).Verdict)
}
