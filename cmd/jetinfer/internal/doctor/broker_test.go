package doctor

import (
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/broker"
)

func TestAnAbsentBrokerFailsOnlyIfItWasNamed(t *testing.T) {
	require.Equal(t, Note, unreachable(broker.Address{}, false, nats.ErrNoServers).Verdict)
	require.Equal(t, Fail, unreachable(broker.Address{}, true, nats.ErrNoServers).Verdict)
}

func TestAnOldBrokerGetsAWarning(t *testing.T) {
	for version, want := range map[string]Verdict{"1.40.0": Warn, "2.9.25": Warn, "2.15.0-RC.1": OK, "3.0.0": OK} {
		require.Equal(t, want, release(broker.Address{}, version).Verdict, version)
	}
}
