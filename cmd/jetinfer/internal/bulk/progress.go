package bulk

import (
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
)

const (
	barWidth = 24
	// lineInterval spaces the lines of progress in a log.
	lineInterval = 10 * time.Second
	clearLine    = "\r\x1b[K"
)

// progress draws a bar on a terminal, and writes plain lines anywhere else.
type progress struct {
	out io.Writer
	// width is 0 unless out is a terminal.
	width int
	// before is how many rows earlier runs did.
	before, total  int64
	started, shown time.Time
}

func newProgress(out io.Writer) *progress {
	p := &progress{out: out}
	if file, ok := out.(*os.File); ok && os.Getenv("TERM") != "dumb" {
		if width, _, err := term.GetSize(int(file.Fd())); err == nil {
			p.width = width
		}
	}
	return p
}

func (p *progress) start(before, total int64) {
	p.before, p.total, p.started, p.shown = before, total, time.Now(), time.Now()
}

// say writes a line of its own, which may quote the file or the model.
func (p *progress) say(format string, args ...any) {
	p.clear()
	fmt.Fprintln(p.out, safe.Lines(fmt.Sprintf(format, args...), "  "))
}

func (p *progress) clear() {
	if p.width > 0 {
		fmt.Fprint(p.out, clearLine)
	}
}

func (p *progress) show(rows, failed int64) {
	if p.width == 0 && time.Since(p.shown) < lineInterval {
		return
	}
	p.shown = time.Now()
	share := min(float64(rows)/float64(max(p.total, 1)), 1)
	text := fmt.Sprintf("%d%%, %d of %d rows", int(100*share), rows, p.total)
	if rate := float64(rows-p.before) / time.Since(p.started).Seconds(); rate > 0 {
		left := time.Duration(float64(max(p.total-rows, 0)) / rate * float64(time.Second))
		text += fmt.Sprintf(", %s, ETA %v", formatRate(rate), left.Round(time.Second))
	}
	if failed > 0 {
		text += fmt.Sprintf(", %d failed", failed)
	}
	if p.width == 0 {
		fmt.Fprintln(p.out, text)
		return
	}
	if room := min(barWidth, p.width-len(text)-len("[] ")-1); room > 0 {
		filled := int(share * float64(room))
		text = "[" + strings.Repeat("=", filled) + strings.Repeat(" ", room-filled) + "] " + text
	}
	fmt.Fprint(p.out, clearLine, text[:min(len(text), p.width-1)])
}

func formatRate(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.2f/s", perSecond)
	}
	return fmt.Sprintf("%.0f/s", perSecond)
}
