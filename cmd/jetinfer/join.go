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

// join gives up soon if there is no broker, and is patient with one that is slow.
func (a *app) join(ctx context.Context, address broker.Address) (*node.Node, error) {
	probe, err := a.connectSoon(ctx, address, string(status.Command))
	if err != nil {
		return nil, err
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

func (a *app) connectSoon(ctx context.Context, address broker.Address, command string) (*broker.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, shortBrokerWait)
	defer cancel()
	conn, err := a.connect(ctx, address, command)
	return conn, withBrokerExit(err)
}

// withBrokerExit tells a broker that is away from one that refuses.
func withBrokerExit(err error) error {
	if broker.Transient(err) {
		return withExit(exitUnavailable, err)
	}
	return err
}
