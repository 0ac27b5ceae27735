package models

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

func TestAPythonModelOnSeveralGPUs(t *testing.T) {
	t.Parallel()
	const class = "import os\n\nclass Model:\n    def predict(self) -> str:\n        return os.environ['CUDA_VISIBLE_DEVICES']\n"
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB}, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	m, up := gpuUp(t, gpus.With(), mesh.Folder(t, map[string]string{
		"pair/model.py": class, "pair/model.yaml": "gpu: {memory: 6GiB, count: 2}",
		"trio/model.py": class, "trio/model.yaml": "gpu: {memory: 1GiB, count: 3, optional: true}",
	}))
	require.Equal(t, nvmlstub.UUID(0)+","+nvmlstub.UUID(1), mesh.Output[string](t, m.Predict("pair", "{}"), "output"))
	require.Empty(t, mesh.Output[string](t, m.Predict("trio", "{}"), "output"))
	up.Await(`needs 1GiB on each of 3 GPUs`)
}
