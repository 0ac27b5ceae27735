package rollout_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/control/rollout"
)

// sync does what one start of `up` does, and names the models that were due.
func (m *mesh) sync(f folder) (s *rollout.Sync, due []string, inventory rollout.Inventory) {
	m.t.Helper()
	s = rollout.NewSync(m.conn, f.dir)
	outcomes, err := s.Push(m.ctx, rollout.Options{NewBroker: true, Log: quiet})
	require.NoError(m.t, err)
	for _, outcome := range outcomes {
		due = append(due, outcome.Model.Name)
	}
	inventory, err = s.Inventory(m.ctx)
	require.NoError(m.t, err)
	return s, due, inventory
}

func TestSyncKeepsLaterPushesAndRemovalsUntilTheFolderChanges(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first").model("b", "first").model("c", "first")
	s, due, _ := m.sync(f)
	require.Equal(t, []string{"a", "b", "c"}, due)
	require.False(t, s.Resumed())

	m.mustPush(m.folder().model("a", "hotfix").model("other", "first"))
	require.NoError(t, rollout.Remove(m.ctx, m.conn, "b", false))
	hotfix := m.active("a")
	s, due, inventory := m.sync(f)
	require.Empty(t, due)
	require.True(t, s.Resumed())
	require.Equal(t, hotfix, m.active("a"))
	require.Len(t, inventory.Models, 2)
	inventory.Models = nil
	require.Equal(t, rollout.Inventory{Kept: []string{"a"}, Removed: []string{"b"}, Others: []string{"other"}}, inventory)

	_, due, inventory = m.sync(f.model("a", "second").model("b", "second"))
	require.Equal(t, []string{"a", "b"}, due)
	require.Empty(t, inventory.Kept)
	require.Empty(t, inventory.Removed)
}

func TestSyncLeavesAModelThatItHasNeverPushed(t *testing.T) {
	m := newMesh(t)
	m.mustPush(m.folder().model("a", "pushed"))
	f := m.folder().model("a", "in the folder")
	_, due, inventory := m.sync(f)
	require.Empty(t, due)
	require.Equal(t, []string{"a"}, inventory.Kept)

	_, due, _ = m.sync(f.model("a", "edited"))
	require.Equal(t, []string{"a"}, due)
}

func TestSyncRenewsTheEnsemblesAboveAChangedModel(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first").model("b", "first").write("e/model.yaml", ensembleOfA)
	m.sync(f)
	_, due, _ := m.sync(f.model("a", "second"))
	require.Equal(t, []string{"a", "e"}, due)
}

func TestSyncTriesAModelAgainAfterItsPushFailed(t *testing.T) {
	m := newMesh(t)
	f := m.folder().model("a", "first")
	s, _, _ := m.sync(f)
	f.write("a/model.yaml", otherSignature)
	_, err := s.Push(m.ctx, rollout.Options{NewBroker: true, Log: quiet})
	require.ErrorContains(t, err, "would break its callers")

	outcomes, err := s.Push(m.ctx, rollout.Options{Force: true, NewBroker: true, Log: quiet})
	require.NoError(t, err)
	require.Equal(t, []string{"a"}, changed(outcomes))
}
