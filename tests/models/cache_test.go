package models

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/cache"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestPushesLeaveOnlyTheLastTwoRevisions(t *testing.T) {
	t.Parallel()
	const size = 1_000_000
	m, cached := mesh.New(t), t.TempDir()
	variable := "JETINFER_CACHE=" + cached
	mark := func(push int) string { return fmt.Sprintf("weights %d.", push) }
	pet := func(push int) string {
		return mesh.Folder(t, map[string]string{
			"pet/model.yaml": filesClassifier, "pet/labels.txt": "cat\ndog\n", "pet/weights": strings.Repeat(mark(push), size/len(mark(push))),
		})
	}
	onBroker := func(pushes int) (kept []int) {
		for push := range pushes {
			if len(filesWith(m.DataDir, mark(push))) > 0 {
				kept = append(kept, push)
			}
		}
		return kept
	}
	run := func(args ...string) string {
		output, exitCode := mesh.Run(t, append([]string{variable, "cache"}, args...)...)
		require.Zero(t, exitCode, output)
		return output
	}
	require.Equal(t, "0 B in "+cached+"\n", run())

	m.Push(pet(0))
	replica := m.Start(variable, "preprocess", "pet")
	replica.Await(`msg=serving`)
	for push := 1; push < 4; push++ {
		m.Push(pet(push))
	}
	require.Equal(t, []int{2, 3}, onBroker(4))
	var listed struct {
		Bytes int64
		Items []cache.Item
	}
	mesh.Until(t, "the cache has one revision", func() bool {
		require.NoError(t, json.Unmarshal([]byte(run("--json")), &listed))
		return len(listed.Items) == 1 && listed.Bytes < 2*size
	})
	require.Regexp(t, `revision +[0-9a-f]{8} +1 MB +in use +pet\n1 MB in `, run())
	require.Contains(t, run("prune"), "Freed 0 B; 1 MB left")

	replica.Stop()
	require.Contains(t, run("prune", "--unused-for", "1h"), "Freed 0 B")
	require.Contains(t, run("prune"), "Freed 1 MB; 0 B left")
	m.Start(variable, "preprocess", "pet").Await(`msg=serving`)
}

func TestFailedPushesDoNotAccumulate(t *testing.T) {
	t.Parallel()
	m := mesh.New(t)
	broken := func(mark string) string {
		dir := t.TempDir()
		mesh.AddSleeper(t, dir, "sleeper", 0)
		mesh.Write(t, dir, map[string]string{"sleeper/model.py": "import missing_module\n# " + mark})
		return dir
	}
	dir := t.TempDir()
	mesh.AddSleeper(t, dir, "sleeper", 0)
	m.Push(dir)
	m.Replica("model", "sleeper")
	for _, mark := range []string{"the first try", "the second try"} {
		output, exitCode := m.Run("push", broken(mark))
		require.Equal(t, 1, exitCode, output)
	}
	require.Empty(t, filesWith(m.DataDir, "# the first try"))
	require.NotEmpty(t, filesWith(m.DataDir, "# the second try"), "a mended push need not send everything again")
}
