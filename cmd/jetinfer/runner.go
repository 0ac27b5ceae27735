package main

import (
	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

func (a *app) runnerCommand() *cobra.Command {
	return &cobra.Command{
		Use:    onnx.Command + " NAME",
		Short:  "Host one instance of an ONNX model on a GPU, for the replica that started this process",
		Hidden: true,
		RunE:   func(*cobra.Command, []string) error { return onnx.Serve() },
	}
}
