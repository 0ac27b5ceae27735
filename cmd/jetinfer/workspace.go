package main

import (
	"context"
	"log/slog"
	"os/exec"
	"path/filepath"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/console"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
)

// addWorkspaceFlags adds the flags through which `up` hands its workspace to the replicas that its agent starts.
func addWorkspaceFlags(flags *pflag.FlagSet, workspace *load.Workspace) {
	flags.StringVar(&workspace.Dir, "up-dir", "", "")
	flags.StringVar(&workspace.Console, "up-console", "", "")
	flags.Lookup("up-dir").Hidden, flags.Lookup("up-console").Hidden = true, true
}

// logFor returns a log that is for a person to read if there is a workspace.
func (a *app) logFor(cmd *cobra.Command, inWorkspace bool) *slog.Logger {
	if !inWorkspace {
		return a.log
	}
	return slog.New(newBlockHandler(cmd.ErrOrStderr(), a.level))
}

// inWorkspace reports whether the log may quote inputs. Without keys, every caller is an operator and sees them anyway.
func (u *up) inWorkspace() bool { return u.gateway.Access.KeysFile == "" }

// openWorkspace tells all of the replicas where their models are being written.
func (u *up) openWorkspace(cmd *cobra.Command) (closeWorkspace func(), err error) {
	workspace := &u.gateway.Workspace
	closeWorkspace = func() {}
	if u.inWorkspace() {
		workspace.Dir, err = filepath.Abs(u.dir)
		if err != nil {
			return nil, err
		}
		// A container may have no folder for the socket, and must serve all the same.
		terminal, err := console.Open(cmd.Context(), cmd.InOrStdin(), u.out)
		if err == nil {
			workspace.Console, closeWorkspace = terminal.Address(), terminal.Close
		} else {
			u.log.Debug("breakpoint() will not work", "error", err)
		}
	}
	start := u.agent.Replica
	u.agent.Replica = func(ctx context.Context, model *spec.Model) *exec.Cmd {
		replica := start(ctx, model)
		replica.Env = append(replica.Environ(), "JETINFER_UP_DIR="+workspace.Dir, "JETINFER_UP_CONSOLE="+workspace.Console)
		return replica
	}
	return closeWorkspace, nil
}
