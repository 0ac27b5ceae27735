package rollout_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestAFailedPushIsKeptUntilItIsMended(t *testing.T) {
	m := newMesh(t)
	failures := func() map[string]string {
		pushes, err := m.catalog.FailedPushes(m.ctx)
		require.NoError(t, err)
		reasons := map[string]string{}
		for _, push := range pushes {
			reasons[push.Model] = push.Error
		}
		return reasons
	}
	watched := m.folder().model("a", "1").write("both/model.yaml", ensembleOfA)
	sync := rollout.NewSync(m.conn, watched.dir)
	save := func() error {
		_, err := sync.Push(m.ctx, rollout.Options{NewBroker: true, Log: quiet})
		return err
	}
	require.NoError(t, save())
	watched.write("a/model.yaml", signature+"colour: red\n")
	require.Error(t, save())
	require.Len(t, failures(), 1, "the ensemble has no mistake of its own")
	m.mustPush(m.folder().model("other", "1"))
	require.Contains(t, failures()["a"], "colour")
	watched.write("a/model.yaml", signature)
	require.NoError(t, save())
	require.Empty(t, failures(), "the save was reverted")

	_, err := m.push(m.folder().model("new", "1").write("new/model.yaml", "colour: red"), false)
	require.Error(t, err)
	require.Contains(t, failures(), "new")
	require.NoError(t, rollout.Remove(m.ctx, m.conn, "new", false))
	require.Empty(t, failures())

	replica := m.replica()
	pushing := m.startPush(m.ctx, m.folder().model("a", "2"))
	replica.report(m.awaitStaged("a"), status.Failed)
	require.Error(t, (<-pushing).err)
	require.Contains(t, failures()["a"], "no module named torch")
	m.mustPush(m.folder().model("a", "1"))
	require.Empty(t, failures(), "a good push from another folder")
}
