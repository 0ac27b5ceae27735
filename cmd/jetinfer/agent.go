package main

import (
	"context"
	"fmt"
	"os"
	"os/exec"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/services/agent"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func (a *app) agentCommand() *cobra.Command {
	var config agent.Config
	var callbacks string
	cmd := &cobra.Command{
		Use:   "agent [NAME...]",
		Short: "Start and drain replicas on this host as the load changes",
		Long: "Start and drain replicas on this host, for the named models or for all that have `scale` in their model.yaml.\n" +
			"Run one on each host. They share the work among them, within each host's GPUs.",
		Example: "  jetinfer agent --nats nats://broker:4222",
		RunE: func(cmd *cobra.Command, names []string) (err error) {
			config.Names, config.Log = names, a.log
			config.Replica, err = replicaStarter(cmd, config.Broker.URL)
			if err != nil {
				return err
			}
			return unlessStopped(cmd.Context(), agent.Run(cmd.Context(), config))
		},
	}
	addNATSFlag(cmd.Flags(), &config.Broker)
	addNodeFlags(cmd.Flags(), &config.Config)
	addAgentFlags(cmd.Flags(), &config)
	addHealthFlag(cmd.Flags(), &config.Health)
	addCallbacksFlag(cmd.Flags(), &callbacks)
	return cmd
}

func addAgentFlags(flags *pflag.FlagSet, config *agent.Config) {
	flags.DurationVar(&config.ScaleDownAfter, "scale-down-after", agent.DefaultScaleDownAfter,
		"how long fewer replicas must have been enough before one is drained")
}

// replicaStarter runs this binary as a replica, with those of cmd's flags that a replica has too.
// They go in variables, since some are secrets.
func replicaStarter(cmd *cobra.Command, brokerURL string) (func(context.Context, *spec.Model) *exec.Cmd, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, fmt.Errorf("finding this program, to start replicas: %w", err)
	}
	widest, _, err := cmd.Root().Find([]string{string(spec.ServiceEnsemble)})
	if err != nil {
		return nil, err
	}
	env := os.Environ()
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if widest.Flag(flag.Name) != nil {
			env = append(env, variableFor(flag)+"="+flag.Value.String())
		}
	})
	env = append(env, "JETINFER_NATS="+brokerURL, "JETINFER_HEALTH=") // That port is the agent's.
	return func(ctx context.Context, model *spec.Model) *exec.Cmd {
		child := exec.CommandContext(ctx, self, string(model.Service()), "--", model.Name)
		child.Env, child.Stderr = env, cmd.ErrOrStderr()
		return child
	}, nil
}
