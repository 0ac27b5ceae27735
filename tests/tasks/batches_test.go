package tasks

import (
	"os"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/pyclient"
	"github.com/jetinfer/jetinfer/tests/internal/standin"
)

const batchModels = "tests/testdata/batches"

func TestBatchesWithTheOfficialClient(t *testing.T) {
	t.Parallel()
	dir := mesh.Folder(t, map[string]string{"llm/model.yaml": standin.Config(t)})
	require.NoError(t, os.CopyFS(dir, os.DirFS(mesh.Path(batchModels))))
	m := mesh.Up(t, dir, "--keys", fixture.KeysFile(t, fixture.UsualKeys()+fixture.KeyEntry("limited", "client", ", models: [vectors]")))
	pyclient.Run(t, mesh.Path("tests/testdata/clients/openai_batches.py"), m.HTTP, fixture.KeyOf("shop"), fixture.KeyOf("lab"), fixture.KeyOf("limited"))
	mesh.Until(t, "the batches have left no task behind", func() bool {
		return len(mesh.Decode[struct{ Tasks []any }](t, m.Do("GET", "/api/tasks", "", fixture.Bearer("admin")...)).Tasks) == 0
	})
}

func TestABatchSurvivesTheKillOfEverything(t *testing.T) {
	t.Parallel()
	const lines, prefix = 300, "sleep 0.05"
	m := mesh.Up(t, mesh.Path(batchModels, "shout"))
	js, err := jetstream.New(m.Connect())
	require.NoError(t, err)
	_, err = js.Stream(t.Context(), wire.BatchesStream)
	require.ErrorIs(t, err, jetstream.ErrStreamNotFound, "a mesh has no such stream before its first upload")

	id := fixture.StartBatch(t, m, lines, prefix)
	require.Less(t, fixture.AwaitLines(t, m, id, 1), lines, "the batch ended before the kill")
	m.Restart()
	fixture.RequireAnsweredOnce(t, m, id, lines, prefix)

	endless := fixture.StartBatch(t, m, 1, "sleep 600")
	mesh.Becomes(t, "the batch's status", func() string { return fixture.GetBatch(t, m, endless).Status }, "in_progress", "validating")
	output, code := m.Run("remove", "shout", "--force")
	require.NotZero(t, code, output)
	require.Contains(t, output, "has the unfinished batch "+endless)
}
