package tabular

import (
	"bytes"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// The formats of saved files. Those of the boosters are the names of their modules.
const (
	formatPickle   = "pickle"
	formatSkops    = "skops"
	formatXGBoost  = "xgboost"
	formatLightGBM = "lightgbm"
	formatCatBoost = "catboost"
	// formatMLflow is for a model that only MLflow can load.
	formatMLflow = "mlflow"
)

const (
	mlflowFile, mlserverFile = "MLmodel", "model-settings.json"
	headSize                 = 64
)

var (
	// certainPattern matches the names that only models and pickles have, and possiblePattern those that other files have too.
	certainPattern  = regexp.MustCompile(`(?i)\.(?:(?:joblib|pkl|pickle)(?:\.(?:z|gz|bz2|xz|lzma|lz4))?|skops|ubj|bst|cbm)$`)
	possiblePattern = regexp.MustCompile(`(?i)\.(?:json|txt|xgb|lgb|lgbm|cb|model|bin|sav)$`)
	xgboostPattern  = regexp.MustCompile(`^(?:\s*\{\s*"learner"\s*:|\{L\x00{7}\x07learner|binf)`)
	lightgbmPattern = regexp.MustCompile(`^tree\r?\nversion=`)
)

// formatOf goes by what a file starts with, and then by its name. It returns "" if neither tells.
func formatOf(name string, head []byte) string {
	switch extension := strings.ToLower(path.Ext(name)); {
	case xgboostPattern.Match(head):
		return formatXGBoost
	case lightgbmPattern.Match(head):
		return formatLightGBM
	case bytes.HasPrefix(head, []byte("CBM1")), extension == ".cbm":
		return formatCatBoost
	case extension == ".skops":
		return formatSkops
	case len(head) > 1 && head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 && extension != ".bin":
		return formatPickle
	case extension == ".ubj", extension == ".bst":
		return formatXGBoost
	case certainPattern.MatchString(name):
		return formatPickle
	}
	return ""
}

func readHead(folder fs.FS, name string) ([]byte, error) {
	file, err := folder.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, headSize))
}

func isWrapper(name string) bool {
	return path.Base(name) == mlflowFile || path.Base(name) == mlserverFile
}

func hasUsualName(name string) bool {
	return isWrapper(name) || strings.HasPrefix(strings.ToLower(path.Base(name)), "model.")
}

// isSaved opens only a file whose name leaves it in doubt.
func isSaved(folder fs.FS, name string) bool {
	if isWrapper(name) || certainPattern.MatchString(name) {
		return true
	}
	if !possiblePattern.MatchString(name) {
		return false
	}
	head, _ := readHead(folder, name) // One that cannot be read is no clue.
	return formatOf(name, head) != ""
}

// rate implements modeldir.Traits.Saved.
func rate(file string) modeldir.Strength {
	switch dir, name := filepath.Split(file); {
	case !isSaved(os.DirFS(filepath.Clean(dir)), name):
		return 0
	case hasUsualName(name):
		return modeldir.Strong
	}
	return modeldir.Weak
}

// candidates lists the saved files in one folder of a version, or the wrapper that says which of them counts. It downloads nothing.
func candidates(files *modeldir.FileSet, dir string) []string {
	for _, wrapper := range []string{mlserverFile, mlflowFile} {
		if name := path.Join(dir, wrapper); files.Has(name) {
			return []string{name}
		}
	}
	return savedFiles(files, dir)
}

func savedFiles(files *modeldir.FileSet, dir string) []string {
	return slices.DeleteFunc(files.Names(), func(name string) bool {
		switch {
		case path.Dir(name) != dir || isWrapper(name):
			return true
		case files.IsLocal(name):
			return !isSaved(files, name)
		}
		return !certainPattern.MatchString(name) && (!hasUsualName(name) || !possiblePattern.MatchString(name))
	})
}

// only refuses to choose, since the other file may be a scaler without which the model gives wrong answers.
func only(found []string) (string, error) {
	switch len(found) {
	case 0:
		return "", fmt.Errorf("the folder has no saved model, such as model.joblib; add one, or name it with `%s` in model.yaml", fileKey)
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("the folder has several saved files (%s); name the model with `%s` in model.yaml, "+
		"or if it needs the others, save them as one Pipeline or load them in a model.py", strings.Join(found, ", "), fileKey)
}

// find sets the file to load and its format, by way of any wrappers.
func (s *source) find(b *modeldir.Builder) error {
	var name string
	err := b.Decode(fileKey, &name)
	switch {
	case err != nil:
	case name == "":
		name, err = only(candidates(b.Dir, "."))
	case !b.Dir.Has(spec.FileName(name, b.Dir)):
		message := fmt.Sprintf("%s names %q, which is not in the model's folder; %s", fileKey, name, suggest.Hint(name, b.Dir.Names()))
		err = &spec.FieldError{Path: []string{fileKey}, Message: message}
	default:
		name = spec.FileName(name, b.Dir)
	}
	if err == nil && path.Base(name) == mlserverFile {
		name, err = s.followMLServer(b.Dir, name)
	}
	if err == nil && path.Base(name) == mlflowFile {
		name, err = s.followMLflow(b.Dir, name)
	}
	if err != nil {
		return err
	}
	s.File = name
	head, err := readHead(b.Dir, name)
	s.lz4 = bytes.HasPrefix(head, []byte("\x04\x22\x4d\x18"))
	if s.Format == "" {
		s.Format = formatOf(name, head)
	}
	if s.Format == "" { // It was asked for by name, and a compressed pickle has no mark of its own.
		s.Format = formatPickle
	}
	return err
}
