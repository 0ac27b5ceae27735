package pyenv

import (
	"io"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"
)

// Whatever the lists say, reading them ends, and takes nothing from outside the folder.
func FuzzRequirements(f *testing.F) {
	f.Add([]byte("numpy==2.0 \\\n --hash=a # why\n-r sub/more.txt\n./a.whl[x]"), []byte("-c ../requirements.txt\n-f ..\nb @ file:../a.whl"))
	f.Add([]byte("\xff\xfe-\x00e\x00 \x00.\x00"), []byte("-r ../../a"))
	f.Fuzz(func(t *testing.T, top, included []byte) {
		folder := fstest.MapFS{requirementsFile: {Data: top}, "sub/more.txt": {Data: included}, "a.whl": {}}
		m := newManifest(folder)
		if m.addList(requirementsFile) != nil {
			return
		}
		require.NoError(t, m.each(func(name string, _ io.Reader) error {
			require.Contains(t, folder, name)
			return nil
		}))
	})
}
