package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/picture"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// A watch has a screen of its own, without a cursor, on which long lines are cut.
const (
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	clearLine   = "\x1b[2K"
	clearBelow  = "\x1b[J"
)

// statusView is what `status` was asked for.
type statusView struct{ watch, asJSON bool }

func (a *app) statusCommand() *cobra.Command {
	v := &statusView{}
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show what the mesh serves, and what holds it up",
		Long: "Show each model's backlog, rate and latency, what is slow or broken, each ensemble's bottleneck, the replicas and the GPUs.\n" +
			"It watches for a second to tell the rates. This needs the broker, but no gateway.",
		Example: "  jetinfer status --watch\n  jetinfer status --json | jq '.queues[] | select(.replicas == 0) | .model'",
		Args:    exactly(0),
	}
	cmd.Flags().BoolVar(&v.watch, "watch", false, "show it anew every second, until interrupted")
	cmd.Flags().BoolVar(&v.asJSON, "json", false, "print it as a line of JSON")
	return a.withMesh(cmd, v.run)
}

func (v *statusView) run(cmd *cobra.Command, n *node.Node, _ []string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	m, err := monitor.New(n)
	if err == nil {
		err = m.Warm(ctx)
	}
	if err != nil {
		return err
	}
	look := func() picture.Mesh {
		return picture.Mesh{Time: time.Now(), Survey: m.Survey(), Replicas: m.Reports(), GPUs: m.GPUs(), Models: n.Catalog.Models()}
	}
	if v.watch {
		return v.follow(ctx, out, m, look)
	}
	mesh := look()
	if err := v.print(out, mesh); err != nil || mesh.Current {
		return err
	}
	return withExit(exitUnavailable, errors.New("the broker did not report on its queues; `jetinfer doctor` checks it"))
}

func (v *statusView) print(out io.Writer, mesh picture.Mesh) error {
	if v.asJSON {
		return writeJSON(out, mesh)
	}
	text := mesh.String()
	if v.watch {
		text = fmt.Sprintf("%s\n\n%s\n", localTime(mesh.Time), text)
	}
	_, err := io.WriteString(out, text)
	return err
}

// follow redraws a terminal, and appends to anything else. An interrupt is its ordinary end.
func (v *statusView) follow(ctx context.Context, out io.Writer, m *monitor.Monitor, look func() picture.Mesh) error {
	show := v.print
	if descriptor, onScreen := terminalOf(out); onScreen && !v.asJSON {
		fmt.Fprint(out, enterScreen)
		defer fmt.Fprint(out, leaveScreen)
		show = func(out io.Writer, mesh picture.Mesh) error {
			_, height, _ := term.GetSize(descriptor)
			_, err := io.WriteString(out, screenful(localTime(mesh.Time)+"; Ctrl-C ends this\n\n"+mesh.String(), height))
			return err
		}
	}
	for ctx.Err() == nil {
		if err := show(out, look()); err != nil {
			return err
		}
		if broker.Sleep(ctx, monitor.Interval) == nil {
			m.Sample(ctx)
		}
	}
	return nil
}

// screenful overwrites the last picture without scrolling. height is 0 if it is unknown.
func screenful(text string, height int) string {
	lines := strings.Split(text, "\n")
	if height > 0 && len(lines) > height {
		lines = append(lines[:height-1], fmt.Sprintf("... and %d more lines; without --watch, all are printed", len(lines)-height))
	}
	return cursorHome + clearLine + strings.Join(lines, "\n"+clearLine) + clearBelow
}
