package main

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/doctor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

func (a *app) doctorCommand() *cobra.Command {
	var address broker.Address
	var install, tryGPUs, asJSON bool
	cmd := &cobra.Command{
		Use:   "doctor",
		Short: "Check this host and the broker, and say how to mend what is missing",
		Long: "Check the broker, JetStream's limits and syncing, the cache folder, ONNX Runtime, Python, llama.cpp and the GPUs.\n" +
			"Nothing is installed without --install or --gpu. The exit code is 1 if a check fails, and 0 after warnings.",
		Example: "  jetinfer doctor\n  jetinfer doctor --gpu\n  jetinfer doctor --nats nats://broker:4222 --json",
		Args:    exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			ctx, checkONNX := cmd.Context(), doctor.ONNXRuntime
			if install {
				checkONNX = doctor.InstallONNXRuntime
			}
			var findings []doctor.Finding
			if tryGPUs {
				b := thisBuild()
				findings = []doctor.Finding{doctor.System(fmt.Sprintf("jetinfer %s (commit %.12s)", b.Release, cmp.Or(b.Commit, "unknown"))), doctor.Cache()}
			} else {
				findings = slices.Concat(
					doctor.Broker(ctx, address, cmd.Flags().Changed("nats")),
					[]doctor.Finding{doctor.Cache(), checkONNX(ctx, a.log), doctor.Python(ctx), doctor.Llama()},
				)
			}
			findings = append(findings, doctor.GPUs(ctx, tryGPUs, a.log)...)
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			if asJSON {
				err = writeJSON(cmd.OutOrStdout(), map[string]any{"findings": findings})
			} else {
				err = doctor.Print(cmd.OutOrStdout(), findings)
			}
			if err != nil {
				return err
			}
			return failedChecks(findings)
		},
	}
	addNATSFlag(cmd.Flags(), &address)
	cmd.Flags().BoolVar(&install, "install", false, "fetch ONNX Runtime into the cache, if it is not there")
	cmd.Flags().BoolVar(&tryGPUs, "gpu", false, "check only the GPUs, and run a model on each; the first time, this fetches ONNX Runtime with CUDA")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the findings as JSON")
	return cmd
}

func failedChecks(findings []doctor.Finding) error {
	var failed []string
	for _, finding := range findings {
		if finding.Verdict == doctor.Fail {
			failed = append(failed, finding.Check)
		}
	}
	if len(failed) == 0 {
		return nil
	}
	return fmt.Errorf("%d of %d checks failed: %s", len(failed), len(findings), strings.Join(failed, ", "))
}
