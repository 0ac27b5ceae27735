package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
	"github.com/jetinfer/jetinfer/shared/runtime/tritonpython"
)

func (a *app) pushCommand() *cobra.Command {
	var options rollout.Options
	cmd := &cobra.Command{
		Use:   "push [DIR] [FILE.gguf...] [hf://OWNER/REPO...]",
		Short: "Check the models in a folder and have the mesh serve them",
		Long: "Check the models in DIR, store their specs and files, and create their queues.\n" +
			"Running replicas load a change before it takes effect. If one cannot, nothing changes.\n" +
			"In a Triton repository, models that cannot be served or loaded are named and left out instead.",
		Example: "  jetinfer push examples/digits\n  jetinfer push hf://openai/whisper-tiny@main",
		Args:    folderOrIDs,
	}
	addCopiesFlag(cmd.Flags(), &options.Copies)
	addFollowLinksFlag(cmd.Flags(), &options.FollowLinks)
	cmd.Flags().BoolVar(&options.Force, "force", false, "let a version's inputs and outputs change, and ensembles outside DIR break")
	return a.withBroker(cmd, func(cmd *cobra.Command, conn *broker.Conn, args []string) error {
		options.Log = a.log
		return withModels(args, func(given models) error {
			options.Beside, options.FollowLinks = given.beside, options.FollowLinks || given.onlyIDs()
			outcomes, err := rollout.Push(cmd.Context(), conn, given.dir, options)
			for _, outcome := range outcomes {
				printOutcome(cmd.OutOrStdout(), outcome)
			}
			return err
		})
	})
}

func printOutcome(out io.Writer, outcome rollout.Outcome) {
	model := outcome.Model
	var result string
	switch {
	case outcome.Unloaded:
		result = fmt.Sprintf("unchanged, and unloaded (POST /v2/repository/models/%s/load loads it)", model.Name)
	case !outcome.Changed:
		result = "unchanged"
	case outcome.Replicas == 0 && model.Scaled():
		result = "pushed; no replica has loaded it yet (`jetinfer agent` and `jetinfer up` start them as needed)"
	case outcome.Replicas == 0:
		result = fmt.Sprintf("pushed; no replica has loaded it yet (`%s` starts one)", status.StartCommand(model.Service(), model.Name))
	case outcome.Replicas == 1:
		result = "pushed; serving on 1 replica"
	default:
		result = fmt.Sprintf("pushed; serving on %d replicas", outcome.Replicas)
	}
	fmt.Fprintf(out, "%s (version %s): %s\n", model.Name, strings.Join(model.VersionNames(), ", "), result)
}

func (a *app) removeCommand() *cobra.Command {
	var force bool
	cmd := &cobra.Command{
		Use:   "remove NAME",
		Short: "Take a model out of the mesh",
		Long: "Take a model out of the mesh, with its finished tasks. This is refused while an ensemble or queued work needs it,\n" +
			"and while it has results that nobody has collected.",
		Example: "  jetinfer remove digits",
		Args:    exactly(1),
	}
	cmd.Flags().BoolVar(&force, "force", false, "also delete results that nobody has collected")
	return a.withBroker(cmd, func(cmd *cobra.Command, conn *broker.Conn, args []string) error {
		err := rollout.Remove(cmd.Context(), conn, args[0], force)
		if err == nil {
			fmt.Fprintf(cmd.OutOrStdout(), "%s: removed\n", args[0])
		}
		return err
	})
}

func (a *app) checkCommand() *cobra.Command {
	var followLinks, tritonConfig bool
	cmd := &cobra.Command{
		Use:   "check [DIR] [FILE.gguf...] [hf://OWNER/REPO...]",
		Short: "Check the models in a folder, without a broker",
		Long: "Check the models in DIR as a push would, and print their signatures.\n" +
			"None of the folder's code runs, so a typed Python class has no signature here. The steps of an ensemble must be in DIR too.\n" +
			"The check also fails if a push would leave out a model of a Triton repository.",
		Example: "  jetinfer check examples/digits\n  jetinfer check hf://openai/whisper-tiny",
		Args:    folderOrIDs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withModels(args, func(given models) error { return a.check(cmd, given, followLinks, tritonConfig) })
		},
	}
	cmd.Flags().BoolVar(&tritonConfig, "triton-config", false, "print, in place of signatures, the config that each model of Triton's Python backend is given, as JSON lines")
	addFollowLinksFlag(cmd.Flags(), &followLinks)
	return cmd
}

func (a *app) check(cmd *cobra.Command, given models, followLinks, tritonConfig bool) error {
	var refusals []error
	folders, err := modeldir.Load(cmd.Context(), given.dir, runtimes.Readers(), nil, modeldir.Options{
		Hub: hub.NewClient(a.log), Log: a.log, FollowLinks: followLinks || given.onlyIDs(), NoCode: true, Beside: given.beside,
		Refuse: func(model string, reason error) {
			refusals = append(refusals, fmt.Errorf("model %s would be left out: %w", model, reason))
		},
	})
	for _, folder := range folders {
		for _, v := range folder.Model.Versions {
			if tritonConfig {
				refusals = append(refusals, tritonpython.WriteConfig(cmd.OutOrStdout(), v))
				continue
			}
			if reason := folder.Unchecked[v.Number]; reason != "" {
				fmt.Fprintf(cmd.OutOrStdout(), "%s version %d (%s): not fully checked, since %s; push or up checks the rest\n", v.Model, v.Number, v.Runtime, reason)
				continue
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s version %d (%s): %s -> %s\n", v.Model, v.Number, v.Runtime, listTensors(v.Inputs), listTensors(v.Outputs))
		}
	}
	return errors.Join(append(refusals, err)...)
}

// folderOf lets model.py stand for the folder that holds it.
func folderOf(path string) string {
	if info, err := os.Stat(path); err == nil && !info.IsDir() && filepath.Base(path) == "model.py" {
		return filepath.Dir(path)
	}
	return path
}

func listTensors(infos []tensor.Info) string {
	texts := make([]string, len(infos))
	for i, info := range infos {
		texts[i] = fmt.Sprintf("%s %v %v", info.Name, info.Datatype, info.Shape)
		if info.Optional {
			texts[i] += " (optional)"
		}
	}
	return strings.Join(texts, ", ")
}
