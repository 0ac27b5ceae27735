package main

import "github.com/spf13/cobra"

func (a *app) runnerCommand() *cobra.Command { return &cobra.Command{Use: "runner", Hidden: true} }
