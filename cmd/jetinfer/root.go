package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// app holds what all commands share. log is set once the flags have been read.
type app struct {
	logLevel string
	level    slog.Level
	log      *slog.Logger
}

func newRoot() *cobra.Command {
	a := &app{}
	root := &cobra.Command{
		Use:   "jetinfer",
		Short: "Serve models and pipelines of models over NATS JetStream",
		Long: "jetinfer serves models and pipelines of models over NATS JetStream.\n\n" +
			"Every flag but --key and --version can also be set by a variable: --log-level is JETINFER_LOG_LEVEL.",
		Example:           "  jetinfer init --example digits\n  jetinfer up digits\n  jetinfer infer digits image=@digits/samples/7.png",
		Version:           wire.Release,
		SilenceErrors:     true,
		SilenceUsage:      true,
		PersistentPreRunE: func(cmd *cobra.Command, _ []string) error { return a.prepare(cmd) },
	}
	root.PersistentFlags().StringVar(&a.logLevel, "log-level", "info", "debug, info, warn or error")
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		// The flags of a misspelled command are unknown too, but the command is the cause.
		if words := cmd.Flags().Args(); cmd.HasSubCommands() && len(words) > 0 {
			return withExit(exitUsage, unknownCommand(cmd, words[0]))
		}
		return usagef("%w; %s", err, flagAdvice(cmd, err))
	})
	root.AddCommand(a.upCommand(), a.brokerCommand(), a.gatewayCommand(), a.pushCommand(), a.removeCommand(), a.checkCommand())
	root.AddCommand(a.replicaCommands()...)
	root.AddCommand(a.taskCommand(), a.batchCommand(), a.agentCommand(), a.runnerCommand(), a.exportCommand(), a.preloadCommand())
	root.AddCommand(initCommand(), keyCommand(), a.inferCommand(), a.statusCommand(), a.doctorCommand(), cacheCommand(), versionCommand())
	addHelp(root)
	visit(root, addUsageErrors)
	visit(root, addCompletions)
	return root
}

func visit(cmd *cobra.Command, do func(*cobra.Command)) {
	do(cmd)
	for _, child := range cmd.Commands() {
		visit(child, do)
	}
}

// addUsageErrors makes wrong arguments end with exitUsage. By itself, cobra
// answers a misspelled subcommand with help and exit code 0.
func addUsageErrors(cmd *cobra.Command) {
	if cmd.HasSubCommands() && !cmd.Runnable() {
		cmd.RunE = func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		cmd.Args = noArguments
	}
	if check := cmd.Args; check != nil {
		cmd.Args = func(cmd *cobra.Command, args []string) error { return withExit(exitUsage, check(cmd, args)) }
	}
}

// noArguments is for a command with subcommands, where an argument can only be a misspelled one.
func noArguments(cmd *cobra.Command, args []string) error {
	if len(args) > 0 {
		return unknownCommand(cmd, args[0])
	}
	return nil
}

func unknownCommand(parent *cobra.Command, word string) error {
	var names []string
	for _, child := range parent.Commands() {
		if child.IsAvailableCommand() {
			names = append(names, child.Name())
		}
	}
	return fmt.Errorf("unknown command %q for %q; %s", word, parent.CommandPath(), suggest.Hint(word, names))
}

// flagAdvice names the flag that was probably meant, or else where the flags are listed.
func flagAdvice(cmd *cobra.Command, err error) string {
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		var names []string
		cmd.Flags().VisitAll(func(flag *pflag.Flag) {
			if !flag.Hidden {
				names = append(names, flag.Name)
			}
		})
		if nearest, ok := suggest.Nearest(unknown.GetSpecifiedName(), names); ok {
			return fmt.Sprintf("did you mean --%s?", nearest)
		}
	}
	return fmt.Sprintf("see `%s --help`", cmd.CommandPath())
}

// helpTopic refuses a misspelled command, for which cobra would show its parent's help.
func helpTopic(help *cobra.Command, args []string) error {
	if cmd, rest, _ := help.Root().Find(args); cmd.HasSubCommands() && len(rest) > 0 {
		return unknownCommand(cmd, rest[0])
	}
	return nil
}

func (a *app) prepare(cmd *cobra.Command) error {
	if err := readVariables(cmd.Flags()); err != nil {
		return withExit(exitUsage, err)
	}
	if err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups()); err != nil {
		return usagef("%w; see `%s --help`", err, cmd.CommandPath())
	}
	if a.level.UnmarshalText([]byte(a.logLevel)) != nil {
		return usagef("--log-level is %q; use debug, info, warn or error", a.logLevel)
	}
	a.log = slog.New(newLogHandler(cmd.ErrOrStderr(), a.level))
	return nil
}

func variableFor(flag *pflag.Flag) string {
	return "JETINFER_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
}

// readVariables gives each flag that is not on the command line the value of its JETINFER_* variable.
func readVariables(flags *pflag.FlagSet) error {
	var errs []error
	flags.VisitAll(func(flag *pflag.Flag) {
		// These names suggest an API key and a release. Taken for an idempotency key, the first would be stored with
		// the task and shown; taken for a model's version, the second would pick another model's answers.
		if flag.Name == "key" || flag.Name == "version" {
			return
		}
		name := variableFor(flag)
		if value := os.Getenv(name); value != "" && !flag.Changed && flag.Annotations[cobra.FlagSetByCobraAnnotation] == nil {
			if err := flags.Set(flag.Name, value); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}

// exactly is cobra.ExactArgs with a message that says what is expected.
func exactly(n int) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != n {
			return usagef("usage: %s", cmd.UseLine())
		}
		return nil
	}
}

// unlessStopped drops the error of a service that was told to stop while it was still starting.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Cause(ctx)) || errors.Is(err, context.Canceled)) {
		return nil
	}
	return err
}
