//go:build bench

package bench

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// celery is Celery's Python and a Redis of its own.
type celery struct {
	t             *testing.T
	python, redis string
}

type celerySettings struct {
	pool                                       string
	workers, concurrency, prefetch, submitters int
}

func (s celerySettings) String() string {
	return fmt.Sprintf("%d × %s worker of concurrency %d, prefetch multiplier %d, %d × submitting process",
		s.workers, s.pool, s.concurrency, s.prefetch, s.submitters)
}

func startCelery(t *testing.T) celery {
	t.Helper()
	python := mesh.Path("bin", "celery", "bin", "python")
	require.FileExists(t, python, "Celery is not installed; `task bench:tasks` installs it")
	return celery{t: t, python: python, redis: startRedis(t)}
}

// startRedis returns the URL of a server with Redis's defaults, which do not sync writes to disk.
func startRedis(t *testing.T) string {
	t.Helper()
	server, err := exec.LookPath("redis-server")
	require.NoError(t, err, "Celery needs redis-server on PATH (on Debian and Ubuntu: apt install redis-server)")
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	address := listener.Addr().(*net.TCPAddr)
	require.NoError(t, listener.Close())

	dir := mesh.Folder(t, map[string]string{"log": ""})
	cmd := exec.Command(server, "--bind", address.IP.String(), "--port", strconv.Itoa(address.Port), "--dir", dir, "--logfile", "log")
	cmd.Stdout, cmd.Stderr = os.Stderr, os.Stderr
	require.NoError(t, mesh.Tie(t, cmd).Start())
	exited := make(chan struct{})
	go func() {
		_ = cmd.Wait() // The log has the reason.
		close(exited)
	}()
	t.Cleanup(func() {
		_ = cmd.Process.Kill() // It may have ended.
		<-exited
	})
	mesh.Until(t, "Redis is ready", func() bool {
		log, err := os.ReadFile(dir + "/log")
		require.NoError(t, err)
		select {
		case <-exited:
			require.FailNow(t, "redis-server ended", "%s", log)
		default:
		}
		return bytes.Contains(log, []byte("Ready to accept connections"))
	})
	return "redis://" + address.String()
}

// round starts workers, warms them up, and returns tasks per second from submit to result.
func (c celery) round(s celerySettings, tasks int) float64 {
	c.t.Helper()
	args := fmt.Sprintf("--redis %s --pool %s --workers %d --concurrency %d --prefetch %d --submitters %d --tasks %d",
		c.redis, s.pool, s.workers, s.concurrency, s.prefetch, s.submitters, tasks)
	cmd := exec.Command(c.python, append([]string{"testdata/celery_round.py"}, strings.Fields(args)...)...)
	var log bytes.Buffer
	cmd.Stderr = &log
	output, err := cmd.Output()
	require.NoError(c.t, err, "%s", &log)
	rate, err := strconv.ParseFloat(strings.TrimSpace(string(output)), 64)
	require.NoError(c.t, err)
	return rate
}

// tune finds the settings that suit this machine best: first the workers', then the number of submitters.
func (c celery) tune(tasks int) celerySettings {
	c.t.Helper()
	var best celerySettings
	var bestRate float64
	try := func(s celerySettings) {
		rate := c.round(s, tasks)
		progress("Celery with %s: %.0f tasks/s", s, rate)
		if rate > bestRate {
			best, bestRate = s, rate
		}
	}
	cores := runtime.NumCPU()
	for _, s := range []celerySettings{
		{pool: "prefork", workers: 1, concurrency: cores},
		{pool: "prefork", workers: 1, concurrency: 2 * cores},
		{pool: "solo", workers: cores, concurrency: 1},
		{pool: "solo", workers: 2 * cores, concurrency: 1},
	} {
		for _, s.prefetch = range []int{4, 64} {
			s.submitters = cores
			try(s)
		}
	}
	s := best
	for _, s.submitters = range []int{max(1, cores/2), 2 * cores} {
		try(s)
	}
	return best
}
