package modeldir_test

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

func TestContentsDependOnlyOnAModelsOwnFiles(t *testing.T) {
	contents := func(changes tree) string {
		files := tree{"m/model.py": "code", "m/model.yaml": "keys"}
		maps.Copy(files, changes)
		digests, err := modeldir.Contents(t.Context(), files.write(t), readers)
		require.NoError(t, err)
		return digests["m"]
	}
	// Meshes have stored this digest. With another, `up` would take every folder for changed.
	const stored = "2554dd3971e9feddae008203fe3f2567963cd210ebed4ea72e86d769d8c5a9d5"
	for _, same := range []tree{nil, {"other/model.py": "code"}, {"m/model.py~": "", "m/__pycache__/model.pyc": ""}} {
		require.Equal(t, stored, contents(same), same)
	}
	for _, changed := range []tree{{"m/model.py": "edit"}, {"m/model.yaml": "edit"}, {"m/data/empty": ""}, {"m/2/model.py": "code"}} {
		require.NotContains(t, []string{stored, ""}, contents(changed), changed)
	}
	require.Empty(t, contents(tree{"m/model.yml": "misnamed"}))
}
