// This test mounts a small file system, which takes `unshare --map-root-user --mount`. Many machines refuse that.

//go:build userns

package tasks

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestAFullDiskIsNamedAndHealsByItself(t *testing.T) {
	t.Parallel()
	const diskSize = 96 << 20
	folder := func(t *testing.T) (string, fixture.Errand) {
		dir := t.TempDir()
		return dir, fixture.AddErrand(t, dir, "errand", smallIntake)
	}
	// The result of a task that is running makes the broker write to the full disk.
	exercise := func(t *testing.T, m *mesh.Mesh, disk *mesh.Disk, dir string, e fixture.Errand, probes ...*mesh.Mesh) {
		before := fixture.TaskSubmit(t, m, "errand", "before")
		fixture.TaskRequireEcho(t, m, before, "before")
		for round := 1; round <= 2; round++ {
			text := fmt.Sprint("hold ", round)
			during := mesh.Decode[task.Status](t, fixture.TaskPost(m, "errand", fixture.ErrandBody(text, strings.Repeat("x", 64<<10)))).ID
			e.Await(t, text, 1)
			disk.Fill()
			e.Release(t, text)
			m.Broker.AwaitNth(round, `JetStream stream '\S+ > jetinfer-records-errand' critical write error`)
			for _, probe := range probes {
				fixture.AwaitReadiness(t, probe, 503, "disk is full")
			}
			mesh.RequireError(t, fixture.TaskPost(m, "errand", fixture.ErrandBody("refused")), 503, "queue_full", "disk is full")
			mesh.Write(t, dir, map[string]string{"errand/note": text})
			output, exitCode := m.Run("push", dir)
			require.NotZero(t, exitCode)
			require.Contains(t, output, "disk is full")
			output, _ = m.Run("status")
			require.Contains(t, output, "error: The broker's disk is full")

			disk.Free()
			for _, probe := range probes {
				fixture.AwaitReadiness(t, probe, 200, "ready")
			}
			require.Equal(t, task.Succeeded, fixture.TaskFinal(t, m, during).State)
			fixture.TaskRequireEcho(t, m, before, "before")
			fixture.TaskRequireEcho(t, m, fixture.TaskSubmit(t, m, "errand", "after"), "after")
			require.Equal(t, 200, m.Predict("errand", fixture.ErrandBody("live")).Status)
		}
		m.Push(dir)
		m.Broker.Stop()
	}

	t.Run("up", func(t *testing.T) {
		t.Parallel()
		dir, e := folder(t)
		m, disk := mesh.OnDisk(t, diskSize, "up", dir, "--http", "127.0.0.1:0", "--grpc", "127.0.0.1:0")
		m.Broker.Await("jetinfer is ready")
		m.HTTP = m.Broker.Await(`HTTP +(\S+)\n`)
		exercise(t, m, disk, dir, e, m)
	})
	t.Run("broker with a password", func(t *testing.T) {
		t.Parallel()
		dir, e := folder(t)
		config := mesh.Folder(t, map[string]string{"nats.conf": "authorization {user: jetinfer, password: secret}"})
		m, disk := mesh.OnDisk(t, diskSize, "broker", "--config", config+"/nats.conf")
		m.NATS = strings.Replace(m.NATS, "://", "://jetinfer:secret@", 1)
		m.Push(dir)
		m.Gateway()
		exercise(t, m, disk, dir, e, m, fixture.HealthOf(t, m.Replica("model", "errand", "--health", "127.0.0.1:0")))
	})
}
