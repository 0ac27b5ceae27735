package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/export"
	"github.com/jetinfer/jetinfer/services/preprocess"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

func (a *app) exportCommand() *cobra.Command {
	var to string
	wanted := export.Models{Runtimes: preprocess.Runtimes()}
	cmd := &cobra.Command{
		Use:   "export [DIR] [FILE.gguf...] [hf://OWNER/REPO...]",
		Short: "Write the build context of an image that serves the models with no network",
		Long: "Write a folder with a Dockerfile, this program, the models, the files of their sources, and the exact versions of their packages.\n" +
			"Each model is loaded once, so its code runs. A file that holds a secret is refused.",
		Example: "  jetinfer export examples/digits --to digits-image\n  docker build -t digits digits-image",
		Args:    folderOrIDs,
		RunE: func(cmd *cobra.Command, args []string) error {
			return withModels(args, func(given models) error {
				wanted.Dir, wanted.Beside, wanted.Log = given.dir, given.beside, a.log
				wanted.FollowLinks = wanted.FollowLinks || given.onlyIDs()
				if to == "" {
					to = defaultExport(given)
				}
				return runExport(cmd, wanted, filepath.Clean(to))
			})
		},
	}
	cmd.Flags().StringVar(&to, "to", "", "the new `folder` (default: DIR-image, or without DIR, models-image)")
	cmd.Flags().BoolVar(&wanted.GPU, "gpu", false, "add CUDA for the models whose GPU is optional; those that need one always get it")
	addFollowLinksFlag(cmd.Flags(), &wanted.FollowLinks)
	return cmd
}

func defaultExport(given models) string {
	dir, err := filepath.Abs(given.dir)
	if given.onlyIDs() || err != nil {
		return "models-image"
	}
	return dir + "-image"
}

func runExport(cmd *cobra.Command, wanted export.Models, to string) error {
	// An image has only what the models' requirements say, so that is what they are loaded with here.
	binary, err := os.Executable()
	if err := errors.Join(err, os.Unsetenv("JETINFER_PYTHON"), os.Unsetenv(cache.BundleVariable)); err != nil {
		return err
	}
	result, err := export.Write(cmd.Context(), wanted, binary, to)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "Wrote %s, with %s.\n", to, strings.Join(result.Models, ", "))
	for _, note := range result.Notes {
		fmt.Fprintln(out, "Note:", note)
	}
	_, err = fmt.Fprint(out, "\nIn that folder, run:\n  docker build -t models .\n  docker run -p 127.0.0.1:8000:8000 -e JETINFER_INSECURE=true models\n")
	return err
}

// preloadCommand is for the Dockerfile that an export writes.
func (a *app) preloadCommand() *cobra.Command {
	wanted := export.Models{Runtimes: preprocess.Runtimes()}
	cmd := &cobra.Command{
		Use:    "preload DIR",
		Hidden: true,
		Args:   exactly(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			wanted.Dir, wanted.Log = args[0], a.log
			return export.Preload(cmd.Context(), wanted)
		},
	}
	cmd.Flags().BoolVar(&wanted.GPU, "gpu", false, "as for export")
	return cmd
}
