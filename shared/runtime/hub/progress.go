package hub

import (
	"fmt"
	"io"
	"log/slog"
	"path"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	drawEvery = 100 * time.Millisecond
	logEvery  = 5 * time.Second
	// With a name of 20 letters, the line fits 80 columns.
	barWidth  = 16
	eraseLine = "\r\x1b[K"
)

// progress shows one download: as a bar while it has the terminal, else in the log.
type progress struct {
	client *Client
	log    *slog.Logger
	file   spec.HubFile
	// terminal is set once this download holds the client's bar.
	terminal       io.Writer
	resumedAt      int64
	started, shown time.Time
}

func (c *Client) startProgress(file spec.HubFile, done int64) *progress {
	now := time.Now()
	log := c.log.With("repo", file.Repo, "file", file.RepoPath)
	if file.URL != "" {
		log = c.log.With("file", file.URL)
	}
	p := &progress{client: c, log: log, file: file, resumedAt: done, started: now, shown: now}
	p.log.Info("downloading", "size", formatSize(file.Size), "left", formatSize(max(file.Size-done, 0)))
	return p
}

func (p *progress) update(done int64, now time.Time) {
	if p.terminal == nil && p.client.terminal != nil && p.client.bar.TryLock() {
		p.terminal = p.client.terminal
	}
	if waited := now.Sub(p.shown); waited < drawEvery || p.terminal == nil && waited < logEvery {
		return
	}
	p.shown = now
	share := min(float64(done)/float64(max(p.file.Size, 1)), 1)
	amount := formatSize(done) + " of " + formatSize(p.file.Size)
	speed := formatSize(int64(float64(max(done-p.resumedAt, 0))/now.Sub(p.started).Seconds())) + "/s"
	if p.terminal == nil {
		p.log.Info("downloading", "percent", int(100*share), "done", amount, "speed", speed)
		return
	}
	bar := strings.Repeat("=", int(share*barWidth))
	fmt.Fprintf(p.terminal, "%s%.20s [%-*s] %3d%% %s, %s", eraseLine, path.Base(p.file.Source()), barWidth, bar, int(100*share), amount, speed)
}

// clear frees the terminal's line for a log message.
func (p *progress) clear() {
	if p.terminal != nil {
		fmt.Fprint(p.terminal, eraseLine)
	}
}

func (p *progress) finish(err error) {
	p.clear()
	if p.terminal != nil {
		p.client.bar.Unlock()
	}
	if err == nil {
		p.log.Info("downloaded", "took", time.Since(p.started).Round(time.Millisecond))
	}
}

func formatSize(bytes int64) string { return spec.Size(bytes).Rounded() }
