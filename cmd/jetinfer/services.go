package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/services/ensemble"
	"github.com/jetinfer/jetinfer/services/gateway"
	"github.com/jetinfer/jetinfer/services/model"
	"github.com/jetinfer/jetinfer/services/preprocess"
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

func (a *app) brokerCommand() *cobra.Command {
	var config natsserver.Config
	cmd := &cobra.Command{
		Use:     "broker",
		Short:   "Run the NATS broker alone",
		Example: "  jetinfer broker --data /var/lib/jetinfer",
		Args:    exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := setDefaultDataDir(&config, "broker"); err != nil {
				return err
			}
			server, err := natsserver.Start(cmd.Context(), config, a.log.With("service", "broker"))
			if err != nil {
				return unlessStopped(cmd.Context(), err)
			}
			defer server.Close()
			fmt.Fprintf(cmd.OutOrStdout(), "NATS  %s\nData  %s\n", server.URL(), server.DataDir())
			<-cmd.Context().Done()
			return nil
		},
	}
	addBrokerFlags(cmd.Flags(), &config)
	addAccessFlags(cmd.Flags(), &config.Access)
	cmd.Flags().StringVar(&config.File, "config", "", "nats-server configuration `file`, for clusters and authorization")
	return cmd
}

func (a *app) gatewayCommand() *cobra.Command {
	var config gateway.Config
	cmd := &cobra.Command{
		Use:     "gateway",
		Short:   "Run one gateway for HTTP and gRPC",
		Example: "  jetinfer gateway --http 127.0.0.1:8080 --grpc 127.0.0.1:8081",
		Args:    exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			config.Log = a.log
			var grpcLine string
			config.ReadyGRPC = func(address string) { grpcLine = "gRPC  " + address + "\n" }
			config.Ready = func(url string) { fmt.Fprintf(cmd.OutOrStdout(), "HTTP  %s\n%s", url, grpcLine) }
			return unlessStopped(cmd.Context(), gateway.Run(cmd.Context(), config))
		},
	}
	addNATSFlag(cmd.Flags(), &config.Broker)
	addNodeFlags(cmd.Flags(), &config.Config)
	addGatewayFlags(cmd.Flags(), &config)
	addAccessFlags(cmd.Flags(), &config.Access)
	return cmd
}

func (a *app) replicaCommands() []*cobra.Command {
	var callbacks string
	ensembles := a.replicaCommand("ensemble", "ensembles", "digits", func(ctx context.Context, config replica.Config) error {
		return ensemble.Run(ctx, ensemble.Config{Config: config, Callbacks: callbacks})
	})
	addCallbacksFlag(ensembles.Flags(), &callbacks)
	return []*cobra.Command{
		a.replicaCommand("model", "ONNX, Python, transformers and table models", "mlp forest", model.Run),
		a.replicaCommand("preprocess", "CPU operations", "pixels", preprocess.Run),
		ensembles,
	}
}

func (a *app) replicaCommand(service, hosts, names string, run func(context.Context, replica.Config) error) *cobra.Command {
	var config replica.Config
	cmd := &cobra.Command{
		Use:   service + " [NAME...]",
		Short: "Run one replica of " + hosts,
		Long: "Run one replica of the named " + hosts + ", or of all of them.\n" +
			"It gets their files from the mesh. To scale out, run this again, on any host.",
		Example: "  jetinfer " + service + " " + names,
		RunE: func(cmd *cobra.Command, names []string) error {
			config.Names, config.Log = names, a.logFor(cmd, config.Workspace.Dir != "")
			return unlessStopped(cmd.Context(), run(cmd.Context(), config))
		},
	}
	addNATSFlag(cmd.Flags(), &config.Broker)
	addNodeFlags(cmd.Flags(), &config.Config)
	addHealthFlag(cmd.Flags(), &config.Health)
	addWorkspaceFlags(cmd.Flags(), &config.Workspace)
	return cmd
}

func addHealthFlag(flags *pflag.FlagSet, address *string) {
	flags.StringVar(address, "health", "", "`host:port` on which to answer /v2/health/live and /v2/health/ready (default: none)")
}
