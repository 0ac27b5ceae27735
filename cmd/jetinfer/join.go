package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const (
	// brokerWait is how long a command that changes the mesh waits for the broker to come up.
	brokerWait = time.Minute
	// shortBrokerWait is short, since a person or a script is waiting for the answer.
	shortBrokerWait = 3 * time.Second
	catalogWait     = 15 * time.Second
)

// meshAction is a command's work while it is part of the mesh.
type meshAction func(cmd *cobra.Command, n *node.Node, args []string) error

// withMesh gives a short-lived command its --nats flag and has it run action as a node,
// which listings leave out. The mesh's errors get their exit codes.
func (a *app) withMesh(cmd *cobra.Command, action meshAction) *cobra.Command {
	var address broker.Address
	addNATSFlag(cmd.Flags(), &address)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		n, err := a.join(cmd.Context(), address)
		if err != nil {
			return err
		}
		defer n.Close()
		return withMeshExit(action(cmd, n, args))
	}
	return cmd
}

// withBroker gives a command its --nats flag, and has it run action once it is connected.
func (a *app) withBroker(cmd *cobra.Command, action func(cmd *cobra.Command, conn *broker.Conn, args []string) error) *cobra.Command {
	var address broker.Address
	addNATSFlag(cmd.Flags(), &address)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := a.connect(cmd.Context(), address, cmd.Name(), brokerWait)
		if err != nil {
			return err
		}
		defer conn.Close()
		return action(cmd, conn, args)
	}
	return cmd
}

// join gives up soon if there is no broker, and is patient with one that is slow.
func (a *app) join(ctx context.Context, address broker.Address) (*node.Node, error) {
	probe, err := a.connect(ctx, address, string(status.Command), shortBrokerWait)
	if err != nil {
		return nil, withBrokerExit(err)
	}
	probe.Close()
	ctx, cancel := context.WithTimeout(ctx, catalogWait)
	defer cancel()
	n, err := node.Join(ctx, node.Config{Broker: address, Log: a.log}, status.Command, nil)
	if err != nil {
		return nil, withBrokerExit(fmt.Errorf("joining the mesh at %v: %w", address, err))
	}
	return n, nil
}

func (a *app) connect(ctx context.Context, address broker.Address, command string, wait time.Duration) (*broker.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	return broker.Connect(ctx, address, "jetinfer "+command, a.log)
}

// withBrokerExit tells a broker that is away from one that refuses.
func withBrokerExit(err error) error {
	if broker.Transient(err) {
		return withExit(exitUnavailable, err)
	}
	return err
}
