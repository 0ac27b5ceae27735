package models

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestHealthOfAReplica(t *testing.T) {
	t.Parallel()
	m, models := mesh.New(t), fixture.NewPuppets(t)
	m.Broker.Stop()
	replica := m.Start("model", "puppet", "--health", "127.0.0.1:0")
	probes := fixture.HealthOf(t, replica)
	fixture.AwaitReadiness(t, probes, http.StatusServiceUnavailable, "waiting for the broker")
	m.Restart()
	fixture.AwaitReadiness(t, probes, http.StatusServiceUnavailable, `"puppet" has not been pushed`)
	replica.Stop()

	models.Write("puppet", "broken")
	m.Push(models.Dir)
	finishLoading := models.Raise("hold-load-broken")
	replica = m.Start("model", "puppet", "--health", "127.0.0.1:0")
	probes = fixture.HealthOf(t, replica)
	fixture.AwaitReadiness(t, probes, http.StatusServiceUnavailable, "is loading")
	finishLoading()
	fixture.AwaitReadiness(t, probes, http.StatusServiceUnavailable, "failed to load")
	require.NotContains(t, probes.Get("/v2/health/ready").Body, "weights")

	models.Retag("puppet", "good")
	m.Push(models.Dir)
	fixture.AwaitReadiness(t, probes, http.StatusOK, "ready")

	models.Retag("puppet", "next")
	finishLoading = models.Raise("hold-load-next")
	push := m.Start("push", models.Dir)
	replica.Await(`loading next`)
	require.Equal(t, http.StatusOK, probes.Get("/v2/health/ready").Status, "the old revision serves while the next loads")
	finishLoading()
	require.Zero(t, push.Wait())

	m.Broker.Kill()
	fixture.AwaitReadiness(t, probes, http.StatusServiceUnavailable, "the broker is away")
	m.Restart()
	fixture.AwaitReadiness(t, probes, http.StatusOK, "ready")

	m.Gateway()
	release := models.Raise("hold")
	answer := m.Send("puppet", fixture.PuppetCommand("hold"))
	replica.Await(`hold next rows`)
	replica.Signal(syscall.SIGTERM)
	fixture.AwaitReadiness(t, probes, http.StatusServiceUnavailable, "draining")
	release()
	require.Equal(t, http.StatusOK, (<-answer).Status)
	require.Zero(t, replica.Wait())
}

func TestHealthOfAnAgentIsNotHandedToItsReplicas(t *testing.T) {
	t.Parallel()
	m, models := mesh.New(t), fixture.NewPuppets(t)
	models.Write("puppet", "good", "scale: {min: 1, max: 1}")
	m.Push(models.Dir)
	agent := m.Start("JETINFER_HEALTH=127.0.0.1:0", "agent")
	fixture.AwaitReadiness(t, fixture.HealthOf(t, agent), http.StatusOK, "ready")
	agent.Await(`msg=serving`)
	require.Equal(t, 1, strings.Count(agent.Output(), "answering health probes"))
	agent.Stop()
}

func TestHealthNeedsAFreeAddress(t *testing.T) {
	t.Parallel()
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer taken.Close()
	m := mesh.New(t)
	for _, address := range []string{taken.Addr().String(), "8002"} {
		require.Contains(t, fixture.PuppetRefusal(t, m, "ensemble", "--health", address), fmt.Sprintf("--health is %q", address))
	}
}
