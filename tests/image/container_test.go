//go:build deploy

package image

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// startPatience allows for installing packages, and for loading many models on a busy machine.
const startPatience = 10 * time.Minute

// container is an image's entrypoint at work.
type container struct {
	t      *testing.T
	cmd    *exec.Cmd
	log    string
	exited chan error
}

// start runs it as the chart does: with a read-only root, and empty volumes on the three folders that it writes to.
func start(t *testing.T, image stage, args ...string) *container {
	image.readOnly, image.mounts = true, slices.Clone(image.mounts)
	for _, dir := range []string{"/tmp", "/var/cache/jetinfer", "/var/lib/jetinfer"} {
		volume := t.TempDir()
		require.NoError(t, os.Chown(volume, 10001, 10001))
		image.mounts = append(image.mounts, []string{"--bind", volume, dir})
	}
	if len(args) == 0 {
		args = image.cmd
	}
	c := &container{t: t, log: filepath.Join(t.TempDir(), "log"), exited: make(chan error, 1)}
	log, err := os.Create(c.log)
	require.NoError(t, err)
	defer log.Close()
	c.cmd = mesh.Tie(t, image.command(t, filepath.Join(t.TempDir(), "layer"), image.inside(slices.Concat(image.entrypoint, args)...)))
	c.cmd.Stdout, c.cmd.Stderr = log, log
	require.NoError(t, c.cmd.Start())
	go func() {
		c.exited <- c.cmd.Wait()
		close(c.exited)
	}()
	t.Cleanup(func() {
		_ = c.cmd.Process.Kill()
		<-c.exited
		if t.Failed() {
			t.Log(c.output())
		}
	})
	return c
}

func (c *container) output() string {
	text, _ := os.ReadFile(c.log)
	return string(text)
}

// awaitReady returns the broker's URL.
func (c *container) awaitReady() string {
	ready := regexp.MustCompile(`(?s)\nNATS +(\S+).*jetinfer is ready`)
	for limit := time.After(startPatience); ; {
		if match := ready.FindStringSubmatch(c.output()); match != nil {
			require.NotContains(c.t, c.output(), "Not serving")
			return match[1]
		}
		select {
		case err := <-c.exited:
			c.t.Fatalf("the container ended: %v", err)
		case <-limit:
			c.t.Fatal("the container is not ready")
		case <-time.After(100 * time.Millisecond):
		}
	}
}

// infer runs `jetinfer infer` in the container's network.
func (c *container) infer(url string, args ...string) string {
	cmd := exec.Command("nsenter", append([]string{"--net", "--target", strconv.Itoa(c.cmd.Process.Pid), mesh.Binary(), "infer", "--nats", url}, args...)...)
	cmd.Dir = mesh.Path()
	return run(c.t, cmd)
}

// stop signals the container's first process, as an engine does, and requires a clean end.
func (c *container) stop() {
	first, err := strconv.Atoi(strings.TrimSpace(run(c.t, exec.Command("pgrep", "--parent", strconv.Itoa(c.cmd.Process.Pid)))))
	require.NoError(c.t, err)
	require.NoError(c.t, syscall.Kill(first, syscall.SIGTERM))
	require.NoError(c.t, <-c.exited)
}
