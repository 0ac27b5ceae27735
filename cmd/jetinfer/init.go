package main

import (
	"embed"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/spec"
)

const defaultInitDir = "my-model"

// The files are named, so that a stray __pycache__ is not shipped.
//
//go:embed starter/model.yaml starter/model.py starter/requirements.txt starter/samples/request.json
var starter embed.FS

func initCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a working Python model to start from",
		Long: "Write a working Python model into DIR, by default " + defaultInitDir + ". The folder's name is the model's.\n" +
			"If one of its files is already there, nothing is written.",
		Example: "  jetinfer init ranker",
		Args: func(cmd *cobra.Command, args []string) error {
			return exactly(min(len(args), 1))(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := defaultInitDir
			if len(args) > 0 {
				dir = filepath.Clean(args[0])
			}
			written, err := writeStarter(dir)
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			for _, path := range written {
				fmt.Fprintln(out, "Wrote", path)
			}
			fmt.Fprintf(out, "\nServe it, and reload on every save:\n\n  jetinfer up %s --watch\n", shellQuote(dir))
			return nil
		},
	}
}

// writeStarter returns the paths of the files that it wrote.
func writeStarter(dir string) ([]string, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := spec.CheckName(filepath.Base(absolute)); err != nil {
		return nil, fmt.Errorf("%w; the name is the folder's, so choose another folder", err)
	}
	files, err := fs.Sub(starter, "starter")
	if err != nil {
		return nil, err
	}
	var paths []string
	err = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists, so nothing was written; name a new folder, as in `jetinfer init ranker`", path)
		}
		paths = append(paths, path)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return paths, os.CopyFS(dir, files)
}
