package python

import (
	"context"
	"crypto/sha256"
	"embed"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// guardCommand leads the host's process group, and kills the group when its input closes, as it does however
// this process ends. Being a process of its own, it works while the model holds the GIL.
func guardCommand(python string) *exec.Cmd {
	if shell, err := exec.LookPath("/bin/sh"); err == nil { // It takes far less memory, but some images have none.
		return exec.Command(shell, "-c", "read line; kill -9 0")
	}
	return exec.Command(python, "-I", "-S", "-c", "import os; os.read(0, 1); os.killpg(0, 9)")
}

//go:embed host/*.py host/workers/*.py host/jetinfer_host/*.py host/jetinfer_host/typed/*.py
//go:embed host/jetinfer_host/triton/*.py host/jetinfer_host/triton/public/*.py
var hostFiles embed.FS

// unpackHost puts the host's files in the cache and returns the script to run.
func unpackHost(ctx context.Context) (string, error) {
	dir, err := unpack(ctx, hostFiles)
	return filepath.Join(dir, "host", "main.py"), err
}

// unpack returns a folder of the cache that has the files.
func unpack(ctx context.Context, files fs.FS) (string, error) {
	digest := sha256.New()
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := fs.ReadFile(files, name)
		fmt.Fprintf(digest, "%q %q\n", name, content)
		return err
	})
	if err != nil {
		return "", err
	}
	area, err := cache.Area(cache.Python)
	if err != nil {
		return "", err
	}
	dir := filepath.Join(area, fmt.Sprintf("host-%x", digest.Sum(nil)[:8]))
	if err := cache.Build(ctx, dir, func() error { return os.CopyFS(dir, files) }); err != nil {
		return "", fmt.Errorf("writing to the cache (set JETINFER_CACHE to a writable folder): %w", err)
	}
	return dir, nil
}

// commands returns what prepares each start of the host, whose environment also gets variables.
func commands(python string, variables []string) func(context.Context) (host, guard *exec.Cmd, err error) {
	return func(ctx context.Context) (host, guard *exec.Cmd, err error) {
		script, err := unpackHost(ctx)
		if err != nil {
			return nil, nil, err
		}
		host, guard = exec.Command(python, "-u", script), guardCommand(python)
		// The host moves to the model's folder only after its own imports.
		host.Dir, host.Env, guard.Env = filepath.Dir(script), append(environment(python), variables...), pyenv.Environ()
		return host, guard, nil
	}
}

func environment(python string) []string {
	env := append(pyenv.Environ(), "PYTHONIOENCODING=utf-8:backslashreplace")
	// As activating a virtual environment does, so that the model finds its packages' programs.
	bin := filepath.Dir(python)
	if _, err := os.Stat(filepath.Join(bin, "..", "pyvenv.cfg")); err == nil {
		env = append(env, "PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"))
	}
	return env
}
