package python_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// importable is a model that starts with head, beside the files, and defines a class and a function for pickles to name.
func importable(t *testing.T, head string, files map[string]string) *fixture {
	t.Helper()
	f := newFixture(t, "from __future__ import annotations\n"+head+`
import concurrent.futures, dataclasses, multiprocessing, pickle, typing

@dataclasses.dataclass
class Step:
    after: Step | None = None

def named(module, name):
    return pickle.loads(f"c{module}\n{name}\n.".encode())

def in_worker(method, *args):
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        return pool.submit(named, *args).result()

if __package__ or __import__("sys").argv == [__file__]:
    assert named("__main__", "Step") is Step
if __name__ == "__main__":
    raise SystemExit("ran as a script")
`+scripted)
	f.version.Model = "my-ranker"
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(f.dir, name)), 0o755))
		f.write(t, name, content)
	}
	return f.load(t)
}

func TestAFolderImportsAsAScriptOrAPackage(t *testing.T) {
	t.Parallel()
	const thing = "class Thing: pass\n"
	everywhere := []string{
		"named('__main__', 'Step') is named('model', 'Step') is named('my_ranker.model', 'Step') is Step",
		"named('helper', 'Thing') is named('my_ranker.helper', 'Thing') is helper.Thing",
		"named('parts.deep', 'Thing') is named('my_ranker.parts.deep', 'Thing') is deep.Thing",
		"pickle.loads(pickle.dumps(Step())) == Step()",
		"typing.get_type_hints(Step)['after'] == Step | None",
		"sys.argv == [__file__] == [sys.modules['__main__'].__file__] == [str(self.context.dir / 'model.py')]",
		"in_worker('spawn', '__main__', 'Step') is Step",
		"in_worker('fork', 'helper', 'Thing') is helper.Thing",
	}
	// This is how joblib starts a worker: it passes on sys.path, and imports no main module.
	const inJoblib = "not subprocess.run([sys.executable, '-c', f'import sys; sys.path = {sys.path}; import pickle; pickle.loads({pickle.dumps(Step)})']).returncode"
	for name, c := range map[string]struct {
		head  string
		files map[string]string
		holds []string
	}{
		"script": {head: "import helper\nfrom parts import deep", files: map[string]string{}, holds: []string{inJoblib}},
		"script beside standard names": {
			head: "import helper, tokenize\nfrom parts import deep\nfrom json import own",
			files: map[string]string{
				"__init__.py": "raise ImportError('a script does not run this')", "tokenize.py": thing,
				"json.py": "import json\nown = json.dumps([1])", "model/weights.bin": "",
			},
			holds: []string{"__name__ == 'model'", "own == '[1]'", "named('tokenize', 'Thing') is tokenize.Thing", "sys.modules['tokenize'].open"},
		},
		"package": {
			head: "import types, numpy\nfrom . import helper, SIZE, numpy as mine\nfrom .parts import deep\nfrom .types import Thing\nfrom ..common import shared",
			files: map[string]string{
				"__init__.py": "SIZE = 3\nfrom .model import Model", "types.py": "import types\n" + thing, "numpy.py": thing,
				"parts/deep.py": "from ..helper import Thing as Other\n" + thing, "common.py": "shared = []",
			},
			holds: []string{
				inJoblib, "SIZE == 3", "types.ModuleType and numpy.ndarray and mine.Thing", "deep.Other is helper.Thing",
				"named('my_ranker', 'Model') is Model", "named('my_ranker.types', 'Thing') is Thing", "named('common', 'shared') is shared",
			},
		},
		"code that was copied under the name of the folder of models": {
			head:  "from . import helper\nfrom .parts import deep\nfrom models.common import Thing",
			files: map[string]string{"models/common/__init__.py": "from ..util import Thing", "models/util.py": thing},
			holds: []string{"named('models.util', 'Thing') is Thing"},
		},
		"package by its name": {
			head:  "import my_ranker.helper as helper\nfrom my_ranker.parts import deep",
			files: map[string]string{"__init__.py": "from my_ranker.helper import Thing", "parts/__init__.py": "from . import deep"},
			holds: []string{inJoblib},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c.files["helper.py"] = thing
			if c.files["parts/deep.py"] == "" {
				c.files["parts/deep.py"] = thing
			}
			f := importable(t, c.head, c.files)
			for _, fact := range append(c.holds, everywhere...) {
				require.Equal(t, "True", f.exec(t, "y = bool("+fact+")"), fact)
			}
			require.Equal(t, "missing", f.exec(t, "try: from parts import absent\nexcept ImportError: y = 'missing'"))
		})
	}
}

func TestNamesThatTheEntryCannotHave(t *testing.T) {
	t.Parallel()
	f := importable(t, "from model.net import Net\ntry: import my_ranker\nexcept ImportError: my_ranker = None", map[string]string{
		"model/__init__.py": "", "model/net.py": "class Net: pass",
	})
	require.Equal(t, "(True, None)", f.exec(t, "y = named('model.net', 'Net') is Net, my_ranker"))
}
