package python

import (
	"fmt"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

// VersionKey is the key of model.yaml that chooses the interpreter.
const VersionKey = "python"

// ChooseVersion sets b.Python from that key, or else from .python-version.
func ChooseVersion(b *modeldir.Builder) error {
	if err := b.Decode(VersionKey, &b.Python); err != nil {
		return err
	}
	if b.Python != "" {
		if err := pyenv.CheckVersion(b.Python); err != nil {
			return &spec.FieldError{Path: []string{VersionKey}, Message: fmt.Sprintf("%s: %v", VersionKey, err)}
		}
		return nil
	}
	path, data, err := b.ReadPythonVersion()
	if path == "" || err != nil {
		return err
	}
	b.Python, err = pyenv.ParseVersionFile(data)
	if err != nil {
		return fmt.Errorf("%s: %w; correct it, or set `%s` in model.yaml", path, err, VersionKey)
	}
	return nil
}
