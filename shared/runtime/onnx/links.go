package onnx

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

// gather returns a path from which ONNX Runtime will load the model and its
// weights, and a function to call once it has. ONNX Runtime follows a symbolic
// link to weights only into the model's folder, or that of the model's own link
// target. Files that lie elsewhere are brought together in a temporary folder.
// So does a model that needs a locale, or checks of its indices, as a copy with that change.
func gather(model string, about onnxfile.Model, checkIndices bool) (path string, cleanUp func(), err error) {
	if checkIndices {
		checkIndices, err = onnxfile.HasUncheckedIndices(model)
		if err != nil {
			return "", nil, err
		}
	}
	folder, name := filepath.Dir(model), filepath.Base(model)
	realFolder, folderErr := realPath(folder)
	realModel, modelErr := realPath(model)
	if err := errors.Join(folderErr, modelErr); err != nil {
		return "", nil, err
	}
	files, scattered := map[string]string{name: realModel}, false
	for _, file := range about.ExternalFiles {
		target, err := realPath(filepath.Join(folder, file))
		if err != nil {
			return "", nil, fmt.Errorf("%s keeps weights in %q, which must be in its folder: %w", name, file, err)
		}
		files[file] = target
		scattered = scattered || !contains(realFolder, target) && !contains(filepath.Dir(realModel), target)
	}
	if !scattered && !about.NeedsLocale && !checkIndices {
		return model, func() {}, nil
	}
	temporary, err := temporaryFolder()
	if err != nil {
		return "", nil, err
	}
	// Weights that ONNX Runtime has mapped into memory outlive their names.
	cleanUp = func() { _ = os.RemoveAll(temporary) }
	for file, target := range files {
		bring := linkOrCopy
		switch {
		case file != name:
		case about.NeedsLocale && checkIndices:
			bring = copyWithBothChanges
		case about.NeedsLocale:
			bring = onnxfile.CopyWithoutLocales
		case checkIndices:
			bring = onnxfile.CopyWithIndexChecks
		}
		if err := bring(target, filepath.Join(temporary, file)); err != nil {
			cleanUp()
			return "", nil, fmt.Errorf("bringing %s and its weights into one folder: %w", name, err)
		}
	}
	return filepath.Join(temporary, name), cleanUp, nil
}

func copyWithBothChanges(from, to string) error {
	halfway := to + ".without-locales"
	if err := onnxfile.CopyWithoutLocales(from, halfway); err != nil {
		return err
	}
	return onnxfile.CopyWithIndexChecks(halfway, to)
}

func realPath(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

func contains(folder, path string) bool {
	relative, err := filepath.Rel(folder, path)
	return err == nil && filepath.IsLocal(relative)
}

// temporaryFolder is in the cache, where hard links to downloaded files are likeliest to work.
func temporaryFolder() (string, error) {
	dir, err := cache.Dir()
	if err != nil {
		return "", err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return "", err
	}
	return os.MkdirTemp(dir, "onnx-load-")
}

func linkOrCopy(from, to string) error {
	if err := os.MkdirAll(filepath.Dir(to), 0o755); err != nil {
		return err
	}
	if os.Link(from, to) == nil {
		return nil
	}
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	destination, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	_, err = io.Copy(destination, source)
	return errors.Join(err, destination.Close())
}
