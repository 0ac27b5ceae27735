package rollout_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// failures gives the reason of each failed push by its model.
func (m *mesh) failures() map[string]string {
	m.t.Helper()
	pushes, err := m.catalog.FailedPushes(m.ctx)
	require.NoError(m.t, err)
	reasons := map[string]string{}
	for _, push := range pushes {
		reasons[push.Model] = push.Error
	}
	return reasons
}

func TestAFailedPushIsKeptUntilItIsMended(t *testing.T) {
	m := newMesh(t)
	watched := m.folder().model("a", "1").write("both/model.yaml", ensembleOfA)
	sync := rollout.NewSync(m.conn, watched.dir)
	save := func() error {
		_, err := sync.Push(m.ctx, rollout.Options{NewBroker: true, Log: quiet})
		return err
	}
	require.NoError(t, save())
	watched.write("a/model.yaml", signature+"colour: red\n")
	require.Error(t, save())
	require.Len(t, m.failures(), 1, "the ensemble has no mistake of its own")
	m.mustPush(m.folder().model("other", "1"))
	require.Contains(t, m.failures()["a"], "colour")
	watched.write("a/model.yaml", signature)
	require.NoError(t, save())
	require.Empty(t, m.failures(), "the save was reverted")

	_, err := m.push(m.folder().model("new", "1").write("new/model.yaml", "colour: red"), false)
	require.Error(t, err)
	require.Contains(t, m.failures(), "new")
	require.NoError(t, rollout.Remove(m.ctx, m.conn, "new", false))
	require.Empty(t, m.failures())

	replica := m.replica()
	pushing := m.startPush(m.ctx, m.folder().model("a", "2"))
	replica.report(m.awaitStaged("a"), status.Failed)
	require.Error(t, (<-pushing).err)
	require.Contains(t, m.failures()["a"], "no module named torch")
	m.mustPush(m.folder().model("a", "1"))
	require.Empty(t, m.failures(), "a good push from another folder")
}

func TestAFailureOfNoModelLeavesANotice(t *testing.T) {
	m := newMesh(t)
	watched := m.folder().model("a", "1").write("a/model.yaml", "colour: red")
	sync := rollout.NewSync(m.conn, watched.dir)
	failingSave := func() {
		_, err := sync.Push(m.ctx, rollout.Options{NewBroker: true, Log: quiet})
		require.Error(t, err)
	}
	failingSave()
	require.NoError(t, os.RemoveAll(watched.dir))
	failingSave()
	require.Contains(t, m.failures()[""], "no such file")
	require.Contains(t, m.failures(), "a", "nothing has mended it")

	_, err := m.push(m.folder(), false)
	require.Error(t, err)
	require.Contains(t, m.failures()[""], "holds no model")
	m.mustPush(m.folder().model("b", "1"))
	require.NotContains(t, m.failures(), "")
}

func TestARefusedPushLeavesANotice(t *testing.T) {
	m := newMesh(t)
	good := m.folder().model("a", "1").model("b", "1").write("both/model.yaml", ensembleOfA)
	m.mustPush(good)
	changeSignature := func(name string, force bool) error {
		_, err := m.push(m.folder().model(name, "2").write(name+"/model.yaml", otherSignature), force)
		return err
	}
	require.Error(t, changeSignature("b", false))
	require.Contains(t, m.failures()["b"], "would break its callers")
	require.Error(t, changeSignature("a", false))
	require.Contains(t, m.failures()["a"], `breaks ensemble "both"`)
	require.Len(t, m.failures(), 2)
	m.mustPush(good)
	require.Empty(t, m.failures())

	// A save under --watch is forced, and is refused only for the work that it would strand.
	id := m.submit(m.active("a"))
	require.Error(t, changeSignature("a", true))
	require.Contains(t, m.failures()["a"], "queued for the old ones")
	m.cancel(id)
	require.NoError(t, changeSignature("a", true))
	require.Empty(t, m.failures(), "an ensemble that breaks is only a warning then")
}
