package main

import (
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/examples"
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
)

// completionWait is how long a Tab may hang when there is no broker.
const completionWait = time.Second

// addCompletions goes by the placeholders in a command's Use, and by the names of its flags.
func addCompletions(cmd *cobra.Command) {
	if cmd.ValidArgsFunction == nil && !cmd.HasSubCommands() {
		cmd.ValidArgsFunction = argumentCompletion(cmd)
	}
	oneOf := func(words ...string) cobra.CompletionFunc {
		return cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp)
	}
	for name, complete := range map[string]cobra.CompletionFunc{
		"model": completeModels, "output": completeOutputs, "example": oneOf(examples.Names()...),
		"log-level": oneOf("debug", "info", "warn", "error"), "sync": oneOf(string(natsserver.SyncAlways), string(natsserver.SyncInterval)),
		"state": oneOf("queued", "running", "succeeded", "failed", "cancelled"), "order": oneOf("model", "newest"),
		"decimal": oneOf("point", "comma"),
	} {
		_ = cmd.RegisterFlagCompletionFunc(name, complete) // Most commands lack most of these.
	}
}

func argumentCompletion(cmd *cobra.Command) cobra.CompletionFunc {
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	first, _, _ := strings.Cut(arguments, " ")
	switch strings.Trim(first, "[]") {
	case "DIR":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case "NAME...":
		return completeModels
	case "MODEL", "NAME":
		return func(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
			switch {
			case len(args) == 0:
				return completeModels(cmd, args, word)
			case arguments == inputsUse && !strings.ContainsAny(word, "=@"):
				inputs := tensorCompletions(cmd, args[0], word, "=", func(v *spec.Version) []tensor.Info { return v.Inputs })
				return inputs, cobra.ShellCompDirectiveNoSpace | cobra.ShellCompDirectiveNoFileComp
			default:
				return nil, cobra.ShellCompDirectiveDefault
			}
		}
	default:
		return cobra.NoFileCompletions
	}
}

// completeModels offers a replica's command only the models of its service.
func completeModels(cmd *cobra.Command, _ []string, word string) ([]string, cobra.ShellCompDirective) {
	service := spec.Service(cmd.Name())
	hosts := service == spec.ServiceModel || service == spec.ServicePreprocess || service == spec.ServiceEnsemble
	var names []string
	for _, model := range pushedModels(cmd) {
		if strings.HasPrefix(model.Name, word) && spec.CheckName(model.Name) == nil && (!hosts || model.Service() == service) {
			names = append(names, model.Name)
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

//nolint:unparam // cobra sets the signature.
func completeOutputs(cmd *cobra.Command, args []string, word string) ([]string, cobra.ShellCompDirective) {
	if len(args) == 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return tensorCompletions(cmd, args[0], word, "", func(v *spec.Version) []tensor.Info { return v.Outputs }), cobra.ShellCompDirectiveNoFileComp
}

func tensorCompletions(cmd *cobra.Command, name, word, suffix string, tensors func(*spec.Version) []tensor.Info) []string {
	var words []string
	for _, model := range pushedModels(cmd) {
		if model.Name != name {
			continue
		}
		for _, info := range tensors(model.Latest()) {
			// Shells expand what they are offered, so a name that needs quoting is left to be typed.
			if strings.HasPrefix(info.Name, word) && shellQuote(info.Name) == info.Name {
				words = append(words, cobra.CompletionWithDesc(info.Name+suffix, safe.Line(listTensors([]tensor.Info{info}))))
			}
		}
	}
	return words
}

// pushedModels is empty after any error, since a completion has nowhere to show one.
func pushedModels(cmd *cobra.Command) []*spec.Model {
	_ = readVariables(cmd.Flags())
	flag := func(name string) string {
		value, _ := cmd.Flags().GetString(name)
		return value
	}
	address := broker.Address{
		URL: flag("nats"), Domain: flag("nats-domain"),
		CredsFile: flag("nats-creds"), CAFile: flag("nats-ca"), CertFile: flag("nats-cert"), KeyFile: flag("nats-key"),
	}
	if address.URL == "" {
		return nil
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionWait)
	defer cancel()
	log := slog.New(slog.DiscardHandler)
	conn, err := broker.Connect(ctx, address, "jetinfer completion", log)
	if err != nil {
		return nil
	}
	defer conn.Close()
	catalog, err := registry.Watch(ctx, conn, log)
	if err != nil {
		return nil
	}
	defer catalog.Close()
	return catalog.Models()
}
