package modeldir_test

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// besideSharedCode is the model m, with the given files, in a folder that has other code and data.
func besideSharedCode(own tree) tree {
	files := tree{
		"m/model.yaml": signature, "m/train.py": "import private",
		"private.py": "", "util.py": "", "chain.py": "from . import util",
		"common/__init__.py": "", "common/prompt.txt": "", "common/.env": "", "common/big.csv": "", ".jetinferignore": "big.csv",
		"datasets/prepare.py": "", "datasets/customers.csv": "",
	}
	maps.Copy(files, own)
	return files
}

func TestAModelGetsTheSharedCodeThatItImports(t *testing.T) {
	t.Parallel()
	common := []string{"common/__init__.py", "common/prompt.txt"}
	for source, want := range map[string][]string{
		"import os":                            nil,
		"import os, util as u":                 {"util.py"},
		"\ufeffimport os, \\\r\n util\r\n":     {"util.py"},
		"def f():\n  if x: from util import *": {"util.py"},
		"from common.text import (\n a,\n b)":  common,
		"from ..common import a":               common,
		"from .. import (chain)":               {"chain.py", "util.py"},
		"import datasets":                      {"datasets/prepare.py"},
		"from . import train":                  {"private.py"},
		"import m.train":                       {"private.py"},
		"from . import util":                   nil,
		"from os import util":                  nil,
		"# import util\n'''\nimport util'''":   nil,
		"x = 'a\\'; import util'":              nil,
	} {
		got := filePaths(besideSharedCode(tree{"m/model.py": source}).version(t))
		require.ElementsMatch(t, slices.Concat(want, []string{"model.py", "train.py"}), got, source)
	}
}

func TestAModelsOwnFilesComeBeforeSharedCode(t *testing.T) {
	t.Parallel()
	files := besideSharedCode(tree{"m/1/model.py": "import util", "m/1/util.py": "own", "m/2/model.py": "import util, whisper"})
	maps.Copy(files, tree{"whisper/model.py": "", "whisper/model.yaml": signature})
	dir := files.write(t)
	versions := load(t, dir)[0].Model.Versions
	for i, want := range []string{"m/1/util.py", "util.py"} {
		require.Equal(t, []string{"model.py", "train.py", "util.py"}, filePaths(versions[i]))
		require.Equal(t, filepath.Join(dir, want), modeldir.Origins(t.Context(), dir, readers, versions[i])["util.py"])
	}
	tree{"util.py": "edited"}.writeTo(t, dir)
	require.NotContains(t, modeldir.Origins(t.Context(), dir, readers, versions[1]), "util.py")

	require.Contains(t, besideSharedCode(tree{"m/model.py": "from .. import util", "m/util.py": ""}).failure(t), "has a util of its own")
}

func TestAModelThatIsPushedAloneGetsWhatIsKnownToBeShared(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		folder, source string
		want           []string
	}{
		{"models", "import common, util", []string{"common/__init__.py", "common/prompt.txt", "util.py"}},
		{"models", "from models.common import x", []string{"models/common/__init__.py", "models/common/prompt.txt"}},
		{"project", "from project import chain", []string{"project/chain.py", "project/util.py"}},
		{"project", "from ..chain import x", []string{"chain.py", "util.py"}},
		{"project", "import project, project.absent", nil},
	} {
		files := tree{}
		for name, content := range besideSharedCode(tree{"m/model.py": test.source}) {
			files[test.folder+"/"+name] = content
		}
		dir := filepath.Join(files.write(t), test.folder)
		together, alone := load(t, dir)[0].Model.Latest(), load(t, filepath.Join(dir, "m"))[0].Model.Latest()
		require.ElementsMatch(t, slices.Concat(test.want, []string{"model.py", "train.py"}), filePaths(alone), test.source)
		require.Equal(t, together.Revision, alone.Revision, test.source)
	}
}

func TestSharedCodeStaysWithinThePushedFolder(t *testing.T) {
	t.Parallel()
	dir := besideSharedCode(tree{"m/model.py": "import util, linked"}).write(t)
	require.Equal(t, []string{"model.py", "train.py"}, filePaths(load(t, filepath.Join(dir, "m"))[0].Model.Latest()))
	require.NoError(t, os.Symlink(tree{"key.py": ""}.write(t), filepath.Join(dir, "linked")))
	require.Contains(t, failure(t, dir, modeldir.Options{}), "--follow-links")
}
