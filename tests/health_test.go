package tests

import (
	"fmt"
	"net"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// healthOf returns something to send a process's probes with.
func healthOf(t *testing.T, p *mesh.Process) *mesh.Mesh {
	probes := mesh.At(t, "")
	probes.HTTP = "http://" + p.Await(`answering health probes.* address=(\S+)`)
	return probes
}

func awaitReadiness(t *testing.T, probes *mesh.Mesh, status int, reason string) {
	t.Helper()
	mesh.Until(t, fmt.Sprintf("readiness is %d, %s", status, reason), func() bool {
		answer := probes.Get("/v2/health/ready")
		return answer.Status == status && strings.Contains(answer.Body, reason)
	})
	require.Equal(t, http.StatusOK, probes.Get("/v2/health/live").Status)
}

func TestHealthOfAReplica(t *testing.T) {
	t.Parallel()
	m, models := mesh.New(t), newPuppets(t)
	m.Broker.Stop()
	replica := m.Start("model", "puppet", "--health", "127.0.0.1:0")
	probes := healthOf(t, replica)
	awaitReadiness(t, probes, http.StatusServiceUnavailable, "waiting for the broker")
	m.Restart()
	awaitReadiness(t, probes, http.StatusServiceUnavailable, `"puppet" has not been pushed`)
	replica.Stop()

	models.write("puppet", "broken")
	m.Push(models.dir)
	finishLoading := models.raise("hold-load-broken")
	replica = m.Start("model", "puppet", "--health", "127.0.0.1:0")
	probes = healthOf(t, replica)
	awaitReadiness(t, probes, http.StatusServiceUnavailable, "is loading")
	finishLoading()
	awaitReadiness(t, probes, http.StatusServiceUnavailable, "failed to load")
	require.NotContains(t, probes.Get("/v2/health/ready").Body, "weights")

	models.retag("puppet", "good")
	m.Push(models.dir)
	awaitReadiness(t, probes, http.StatusOK, "ready")

	models.retag("puppet", "next")
	finishLoading = models.raise("hold-load-next")
	push := m.Start("push", models.dir)
	replica.Await(`loading next`)
	require.Equal(t, http.StatusOK, probes.Get("/v2/health/ready").Status, "the old revision serves while the next loads")
	finishLoading()
	require.Zero(t, push.Wait())

	m.Broker.Kill()
	awaitReadiness(t, probes, http.StatusServiceUnavailable, "the broker is away")
	m.Restart()
	awaitReadiness(t, probes, http.StatusOK, "ready")

	m.Gateway()
	release := models.raise("hold")
	answer := m.Send("puppet", puppetCommand("hold"))
	replica.Await(`hold next rows`)
	replica.Signal(syscall.SIGTERM)
	awaitReadiness(t, probes, http.StatusServiceUnavailable, "draining")
	release()
	require.Equal(t, http.StatusOK, (<-answer).Status)
	require.Zero(t, replica.Wait())
}

func TestHealthOfAnAgentIsNotHandedToItsReplicas(t *testing.T) {
	t.Parallel()
	m, models := mesh.New(t), newPuppets(t)
	models.write("puppet", "good", "scale: {min: 1, max: 1}")
	m.Push(models.dir)
	agent := m.Start("JETINFER_HEALTH=127.0.0.1:0", "agent")
	awaitReadiness(t, healthOf(t, agent), http.StatusOK, "ready")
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
		require.Contains(t, puppetRefusal(t, m, "ensemble", "--health", address), fmt.Sprintf("--health is %q", address))
	}
}
