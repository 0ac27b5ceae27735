package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

// build describes this binary. Its JSON form is public.
type build struct {
	Release string `json:"release"`
	// Commit is empty if the binary was not built in a clone.
	Commit string `json:"commit"`
	// Modified means that the clone had changes beyond the commit.
	Modified    bool   `json:"modified"`
	Go          string `json:"go"`
	Platform    string `json:"platform"`
	ONNXRuntime string `json:"onnxruntime"`
	NATSServer  string `json:"nats_server"`
}

func thisBuild() build {
	b := build{
		Release: wire.Release, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		ONNXRuntime: onnx.RuntimeVersion, NATSServer: server.VERSION,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			switch setting.Key {
			case "vcs.revision":
				b.Commit = setting.Value
			case "vcs.modified":
				b.Modified = setting.Value == "true"
			}
		}
	}
	return b
}

func versionCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the release, and what it was built from",
		Long:    "Print the release, its commit, and the versions of Go, of the embedded broker and of the ONNX Runtime that it installs.",
		Example: "  jetinfer version\n  jetinfer version --json",
		Args:    exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			b := thisBuild()
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), b)
			}
			commit := cmp.Or(b.Commit, "unknown")
			if b.Modified {
				commit += " (modified)"
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "jetinfer      %s\nCommit        %s\nGo            %s %s\nONNX Runtime  %s\nNATS server   %s\n",
				b.Release, commit, b.Go, b.Platform, b.ONNXRuntime, b.NATSServer)
			return err
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print it as JSON")
	return cmd
}
