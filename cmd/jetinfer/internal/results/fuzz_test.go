package results

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// Whatever a progress file says, an output is refused and left alone, or cut back to a place that it had.
func FuzzJournal(f *testing.F) {
	const written = "id\n1\n2\n"
	path := filepath.Join(f.TempDir(), "out.csv")
	output, err := Open(path, nil, []byte(written[:3]))
	require.NoError(f, err)
	require.NoError(f, output.Add([]byte(written[3:5]), 1, 0))
	require.NoError(f, output.Save())
	require.NoError(f, output.Close())
	f.Add(content(f, JournalPath(path)))
	f.Add(`{"format": "` + journalFormat + `", "opening": "aWQ=", "saved": {"size": 9223372036854775807}, "before": {"rows": -1}}`)
	f.Fuzz(func(t *testing.T, progress string) {
		require.NoError(t, os.WriteFile(path, []byte(written), 0o644))
		require.NoError(t, os.WriteFile(JournalPath(path), []byte(progress), 0o644))
		output, err := Open(path, nil, nil)
		if err != nil {
			require.Equal(t, written, content(t, path))
			return
		}
		rows, failed := output.Rows()
		require.NoError(t, output.Close())
		require.True(t, 0 <= failed && failed <= rows, "%d of %d rows failed", failed, rows)
		require.True(t, strings.HasPrefix(written, content(t, path)))
	})
}
