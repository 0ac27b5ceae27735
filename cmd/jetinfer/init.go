package main

import (
	"cmp"
	"embed"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/examples"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const defaultInitDir, starterTest = "my-model", "test_model.py"

// The files are named, so that a stray __pycache__ is not shipped.
//
//go:embed starter/model.yaml starter/model.py starter/test_model.py starter/requirements.txt starter/samples/request.json
var starter embed.FS

func initCommand() *cobra.Command {
	var example string
	cmd := &cobra.Command{
		Use:   "init [DIR]",
		Short: "Write a working Python model, or an example, to start from",
		Long: "Write a working Python model and its test into DIR, by default " + defaultInitDir + ". The folder's name is the model's.\n" +
			"With --example, write that example's models, by default into a folder of its name.\n" +
			"If one of the files is already there, nothing is written.",
		Example: "  jetinfer init ranker\n  jetinfer init --example digits",
		Args: func(cmd *cobra.Command, args []string) error {
			return exactly(min(len(args), 1))(cmd, args)
		},
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			dir := cmp.Or(example, defaultInitDir)
			if len(args) > 0 {
				dir = filepath.Clean(args[0])
			}
			var files map[string][]byte
			if example != "" {
				files, err = exampleFiles(example, dir)
			} else {
				files, err = starterFiles(dir)
			}
			if err == nil {
				err = writeNewFiles(dir, files)
			}
			if err != nil {
				return err
			}
			out := cmd.OutOrStdout()
			if example != "" {
				fmt.Fprintf(out, "Wrote %d files; %s describes them.\n", len(files), filepath.Join(dir, "README.md"))
			} else {
				for _, name := range slices.Sorted(maps.Keys(files)) {
					fmt.Fprintln(out, "Wrote", filepath.Join(dir, name))
				}
			}
			fmt.Fprintf(out, "\nServe it, and reload on every save:\n\n  jetinfer up %s --watch\n", shellQuote(dir))
			return nil
		},
	}
	cmd.Flags().StringVar(&example, "example", "", "`name` of an example: "+strings.Join(examples.Names(), ", "))
	return cmd
}

func starterFiles(dir string) (map[string][]byte, error) {
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	if err := spec.CheckName(filepath.Base(absolute)); err != nil {
		return nil, fmt.Errorf("%w; the name is the folder's, so choose another folder", err)
	}
	files := map[string][]byte{}
	if err := examples.Collect(files, starter, "starter", ""); err != nil {
		return nil, err
	}
	// pytest refuses two files of one name, which a folder of models would otherwise have.
	test := files[starterTest]
	delete(files, starterTest)
	files["test_"+strings.NewReplacer("-", "_", ".", "_").Replace(filepath.Base(absolute))+".py"] = test
	files[".jetinferignore"] = []byte("# These are not pushed, so saving one reloads nothing.\ntest_*.py\n")
	return files, nil
}

// exampleFiles makes the README's commands fit dir, and a host that has no clone.
func exampleFiles(name, dir string) (map[string][]byte, error) {
	files, err := examples.Files(name)
	if err != nil {
		return nil, withExit(exitUsage, err)
	}
	local := strings.NewReplacer("go run ./cmd/jetinfer", "jetinfer", "examples/"+name, shellQuote(dir))
	files["README.md"] = []byte(local.Replace(string(files["README.md"])))
	return files, nil
}

func writeNewFiles(dir string, files map[string][]byte) error {
	names := slices.Sorted(maps.Keys(files))
	for _, name := range names {
		path := filepath.Join(dir, name)
		if _, err := os.Lstat(path); err == nil {
			return fmt.Errorf("%s already exists, so nothing was written; name a new folder, as in `jetinfer init ranker`", path)
		} else if !errors.Is(err, os.ErrNotExist) {
			return fmt.Errorf("nothing was written: %w", err)
		}
	}
	for _, name := range names {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
			return err
		}
		if err := os.WriteFile(path, files[name], 0o666); err != nil {
			return err
		}
	}
	return nil
}
