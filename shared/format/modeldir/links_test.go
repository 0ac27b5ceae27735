package modeldir_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// links gives the targets of symbolic links by their paths. A target that starts with / is below the same folder.
type links map[string]string

func (all links) writeTo(t *testing.T, dir string) string {
	t.Helper()
	for name, target := range all {
		if filepath.IsAbs(target) {
			target = dir + target
		}
		path := filepath.Join(dir, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.Symlink(target, path))
	}
	return dir
}

func pushedFiles(t *testing.T, dir string) []string {
	t.Helper()
	return filePaths(load(t, dir)[0].Model.Latest())
}

// home has a folder of models to push, with things in and around it that must stay where they are.
func home(t *testing.T) string {
	return tree{
		".ssh/id": "secret", "notes.txt": "secret", "models-private/x": "secret", "other/model.onnx": dynamicONNX(),
		"models/m/model.onnx": dynamicONNX(), "models/m/.env": "secret", "models/m/.ssh/id": "secret", "models/m/old.bak": "secret",
		"models/m/env/pyvenv.cfg": "", "models/m/env/pip.conf": "secret", "models/.jetinferignore": "/private/\n*.pem\n/common/local.txt",
		"models/private/x": "secret", "models/m/key.pem": "secret", "models/common/helper.py": "", "models/common/local.txt": "secret",
	}.write(t)
}

func TestLinksThatWouldLeakAreRefused(t *testing.T) {
	const outside, leftOut = "outside", "which a push leaves out"
	for name, c := range map[string]struct {
		links links
		want  string
	}{
		"a file outside":            {links{"models/m/x": "../../notes.txt"}, outside},
		"an absolute path":          {links{"models/m/x": "/.ssh/id"}, outside},
		"a folder outside":          {links{"models/m/x": "../../.ssh"}, outside},
		"a folder, with a slash":    {links{"models/m/x": "../../.ssh/"}, outside},
		"a sibling of like name":    {links{"models/m/x": "../../models-private/x"}, outside},
		"a whole model":             {links{"models/x": "../other"}, outside},
		"a version":                 {links{"models/m/2": "../../other"}, outside},
		"a chain":                   {links{"models/m/x": "../common/y", "models/common/y": "../../notes.txt"}, outside},
		"a link in a linked folder": {links{"models/m/x": "../common", "models/common/y": "../../notes.txt"}, outside},
		"dots after a link":         {links{"models/m/x": ".up/../notes.txt", "models/m/.up": "../../other"}, outside},
		"a hidden file":             {links{"models/m/x": ".env"}, leftOut},
		"a file in a hidden folder": {links{"models/m/x": ".ssh/id"}, leftOut},
		"a hidden folder":           {links{"models/m/x": ".ssh"}, leftOut},
		"a backup":                  {links{"models/m/x": "old.bak"}, leftOut},
		"an environment's file":     {links{"models/m/x": "env/pip.conf"}, leftOut},
		"an ignored file":           {links{"models/m/x": "key.pem"}, leftOut},
		"an ignored folder":         {links{"models/m/x": "../private"}, leftOut},
		"..data for a hidden one":   {links{"models/m/x": "..data/id", "models/m/..data": ".ssh"}, leftOut},
		"..data for .env":           {links{"models/m/x": "..data", "models/m/..data": ".env"}, leftOut},
		"a dated link":              {links{"models/m/x": "..2026_01_02.3/id", "models/m/..2026_01_02.3": "../../.ssh"}, outside},
	} {
		t.Run(name, func(t *testing.T) {
			dir := c.links.writeTo(t, home(t)) + "/models"
			require.Regexp(t, `^\S+ is a link to \S+ `+c.want+`.*--follow-links`, failure(t, dir, modeldir.Options{}))
			folders, err := modeldir.Load(t.Context(), dir, readers, nil, modeldir.Options{FollowLinks: true})
			require.NoError(t, err)
			var files []string
			for _, folder := range folders {
				for _, v := range folder.Model.Versions {
					files = append(files, filePaths(v)...)
				}
			}
			require.True(t, len(files) > 1 || folders[0].Model.Latest().Number == 2, "the flag takes what the link leads to")
		})
	}
}

func TestLinksInsideTheFolderAreFollowed(t *testing.T) {
	dir := links{
		"models/m/lib": "../common", "models/m/copy": "/models/m/model.onnx", "models/n": "m", "alias": "models",
		"models/samples": "../.ssh", "models/m/ignored.pem": "../../notes.txt", "models/m/gone.pem": "nowhere",
	}.writeTo(t, home(t))
	t.Chdir(dir + "/alias")
	for _, pushed := range []string{dir + "/models", dir + "/alias", ".", "../models/"} {
		require.Equal(t, []string{"m", "n"}, modelNames(load(t, pushed)))
		require.Equal(t, []string{"copy", "lib/helper.py", "model.onnx"}, pushedFiles(t, pushed))
	}
}

func TestBrokenLinks(t *testing.T) {
	require.Contains(t, failure(t, links{"models/m/loop": "."}.writeTo(t, home(t))+"/models", modeldir.Options{}), "m/loop leads back to a folder that contains it")
	require.Contains(t, failure(t, links{"models/m/x": "gone"}.writeTo(t, home(t))+"/models", modeldir.Options{}), "m/x is a link that cannot be followed")
}

func TestHuggingFaceSnapshot(t *testing.T) {
	const repo, snapshot = ".cache/hub/models--a--b/", ".cache/hub/models--a--b/snapshots/0123abc/"
	shared := "blobs/ab/" + strings.Repeat("ab", 32)
	write := func(more links) string {
		dir := tree{
			repo + "blobs/a1": "{}", repo + "blobs/e1": "secret", repo + "blobs/.env": "secret", repo + "blobs/d/x": "secret", repo + "refs/main": "",
			".cache/hub/" + shared: dynamicONNX(), ".cache/hub/models--c--d/blobs/c1": "secret", ".cache/token": "secret",
		}.write(t)
		links{
			repo + "blobs/b1": "../../" + shared, snapshot + "model.onnx": "../../blobs/b1", snapshot + "sub/config.json": "../../../blobs/a1",
			snapshot + "config.json": "sub/config.json", snapshot + ".env": "../../blobs/e1",
		}.writeTo(t, dir)
		return more.writeTo(t, dir) + "/" + snapshot
	}
	require.Equal(t, []string{"config.json", "model.onnx", "sub/config.json"}, pushedFiles(t, write(nil)))
	for _, leak := range []links{
		{snapshot + "x": ".env"},
		{snapshot + "x": "../../blobs/.env"},
		{snapshot + "x": "../../blobs/d"},
		{snapshot + "x": "../../refs/main"},
		{snapshot + "x": "../../../models--c--d/blobs/c1"},
		{snapshot + "x": "../../blobs/f1", repo + "blobs/f1": "../../../token"},
	} {
		require.Contains(t, failure(t, write(leak), modeldir.Options{}), "x is a link to", leak)
	}
}

func TestKubernetesVolume(t *testing.T) {
	const dated = "..2026_01_02_03_04_05.678901234"
	write := func(more links) string {
		dir := tree{
			"m/" + dated + "/model.onnx": dynamicONNX(), "m/" + dated + "/lib/helper.py": "", "m/" + dated + "/lib/local.txt": "secret",
			"m/" + dated + "/.env": "secret", "m/" + dated + "/.jetinferignore": "/lib/local.txt",
		}.write(t)
		links{
			"m/..data": dated, "m/model.onnx": "..data/model.onnx", "m/lib": "..data/lib", "m/.env": "..data/.env", "m/.jetinferignore": "..data/.jetinferignore",
		}.writeTo(t, dir)
		return more.writeTo(t, dir)
	}
	require.Equal(t, []string{"lib/helper.py", "model.onnx"}, pushedFiles(t, write(nil)))
	require.Equal(t, []string{"lib/helper.py", "model.onnx"}, pushedFiles(t, write(nil)+"/m"))
	for _, target := range []string{"..data/.env", dated + "/.env", ".env", "..data/lib/local.txt", "..data", dated} {
		require.Contains(t, failure(t, write(links{"m/x": target}), modeldir.Options{}), "which a push leaves out", target)
	}
}
