package hub

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestOneDownloadHasTheBarAndOthersLog(t *testing.T) {
	var terminal, log strings.Builder
	c := &Client{log: slog.New(slog.NewTextHandler(&log, nil)), terminal: &terminal}
	first := c.startProgress(spec.HubFile{RepoPath: "onnx/model.onnx", Size: 90e6}, 5e6)
	second := c.startProgress(spec.HubFile{RepoPath: "weights", Size: 2e9}, 0)
	log.Reset()

	first.update(45e6, first.started.Add(2*time.Second))
	require.Equal(t, eraseLine+"model.onnx [========        ]  50% 45 MB of 90 MB, 20 MB/s", terminal.String())
	second.update(1e6, second.started.Add(time.Second))
	require.Empty(t, log.String())
	second.update(500e6, second.started.Add(logEvery))
	require.Contains(t, log.String(), `file=weights percent=25 done="500 MB of 2 GB" speed="100 MB/s"`)

	first.finish(nil)
	second.update(1e9, second.started.Add(logEvery+time.Second))
	require.Contains(t, terminal.String(), "weights [")
}
