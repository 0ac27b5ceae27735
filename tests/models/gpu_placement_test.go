package models

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
	"github.com/jetinfer/jetinfer/tests/internal/nvmlstub"
)

func TestGPUPlacement(t *testing.T) {
	t.Parallel()
	gpus := nvmlstub.New(t,
		nvmlstub.Device{Memory: 8 * nvmlstub.GiB}, nvmlstub.Device{Memory: 12 * nvmlstub.GiB, NoSensors: true, ForeignPIDs: true},
		nvmlstub.Device{Memory: 80 * nvmlstub.GiB, MIG: true})
	small, large := nvmlstub.UUID(0), nvmlstub.UUID(1)
	g, m := newGPUModels(t), mesh.New(t)
	m.Gateway()
	first, second := m.Start(gpus.With("model", "lazy", "huge", "whole")...), m.Start(gpus.With("model", "eager", "beside")...)
	first.Await(nvmlstub.UUID(2) + ` is in MIG mode`)
	place := func(name string, model gpuModel) string {
		m.Push(g.write(name, model))
		_, device := gpuAsk(t, m, name)
		return device
	}

	gpus.Occupy(0, nvmlstub.GiB)
	gpuAwaitReport(t, m, second, "it has joined", func(status.Report) bool { return true })
	report := gpuAwaitReport(t, m, first, "devices are reported with no model", func(r status.Report) bool {
		return len(r.GPUs) > 0 && *r.GPUs[0].MemoryUsed > 0
	})
	require.Equal(t, []status.GPU{{
		UUID: small, Name: nvmlstub.Name, Host: report.Host, MemoryTotal: 8 * nvmlstub.GiB, MemoryUsed: new(int64(nvmlstub.GiB)),
		Utilization: new(nvmlstub.Utilization), Power: new(nvmlstub.Watts), Temperature: new(nvmlstub.Celsius), Holders: []status.GPUHolder{},
	}, {
		UUID: large, Name: nvmlstub.Name, Host: report.Host, MemoryTotal: 12 * nvmlstub.GiB, MemoryUsed: new(int64(0)), Holders: []status.GPUHolder{},
	}}, report.GPUs)

	require.Equal(t, small, place("lazy", gpuModel{keys: "gpu: {memory: 4GiB}"}), "the tightest fit")
	require.Equal(t, large, place("eager", gpuModel{keys: "gpu: {memory: 4GiB}", takes: 4}), "1 is used, and 4 are reserved though not allocated")
	require.Equal(t, large, place("beside", gpuModel{keys: "gpu: {memory: 8GiB}", takes: 8}), "what is reserved and allocated counts once")
	require.Equal(t, []string{"lazy", "eager", "beside"}, g.loads())
	report = gpuAwaitReport(t, m, first, "another process's reservations show", func(r status.Report) bool { return len(r.GPUs[1].Holders) == 2 })
	require.Equal(t, []status.GPUHolder{{Model: "lazy", Version: 1, Replica: report.ID, Reserved: 4 * nvmlstub.GiB}}, report.GPUs[0].Holders)
	require.Equal(t, small, report.Models["lazy"].Revisions[0].Device)

	require.Contains(t, fixture.PuppetRefusal(t, m, "push", g.write("huge", gpuModel{keys: "gpu: {memory: 20GiB}"})),
		"needs 20GiB on a GPU, but no device has that; "+
			small+" (Stand-in GPU) has 8GiB, with 1GiB used outside reservations and 4GiB reserved by lazy version 1; "+
			large+" (Stand-in GPU) has 12GiB, with 0MiB used outside reservations and 4GiB reserved by eager version 1 and 8GiB reserved by beside")

	second.Kill()
	require.Equal(t, large, place("whole", gpuModel{keys: "gpu: {exclusive: true}", takes: 12}), "reservations end with their process")
	gpuAwaitReport(t, m, first, "it holds the whole device", func(r status.Report) bool {
		holders := r.GPUs[1].Holders
		return len(holders) == 1 && holders[0].Exclusive && holders[0].Reserved == 12*nvmlstub.GiB
	})
	require.False(t, gpus.Exhausted())
}

func TestGPUThatAnotherProgramUses(t *testing.T) {
	t.Parallel()
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	free := gpus.Occupy(0, 5*nvmlstub.GiB)
	g := newGPUModels(t)
	g.write("needy", gpuLarge(1))
	g.write("modest", gpuModel{keys: "gpu: {memory: 6GiB, optional: true}", adds: 2})
	m, up := gpuUp(t, gpus.With(), g.dir)

	require.Contains(t, gpuAwaitRevision(t, m, up, "needy", gpuFailed).Error, "has 8GiB, with 5GiB used outside reservations")
	require.Equal(t, "cpu", gpuAwaitRevision(t, m, up, "modest", gpuHolds).Device)
	require.Equal(t, []string{"modest"}, g.loads())
	free()
	require.Equal(t, nvmlstub.UUID(0), gpuAwaitRevision(t, m, up, "needy", gpuHolds).Device)
	gpuRequireAnswer(t, m, "needy", 1)
}

func TestGPUThatONNXRuntimeCannotUse(t *testing.T) {
	t.Parallel()
	gpus := nvmlstub.New(t, nvmlstub.Device{Memory: 8 * nvmlstub.GiB})
	dir := t.TempDir()
	fixture.AddONNX(t, dir, "double")
	require.NoError(t, os.CopyFS(filepath.Join(dir, "needy"), os.DirFS(filepath.Join(dir, "double"))))
	mesh.Write(t, dir, map[string]string{"double/model.yaml": "gpu: {memory: 1GiB, optional: true}", "needy/model.yaml": "gpu: {memory: 1GiB}"})
	m, up := gpuUp(t, gpus.With("JETINFER_ONNXRUNTIME="), dir)

	require.Equal(t, "cpu", gpuAwaitRevision(t, m, up, "double", gpuHolds).Device)
	fixture.RequireRow(t, m.Predict("double", fixture.RowOf(2)), 4)
	require.Contains(t, up.Stdout(), "needs CUDA 13, but the NVIDIA driver has 12.8")
	mesh.RequireError(t, m.Predict("needy", fixture.RowOf(2)), 503, "unavailable", "failed to load")
}

func TestGPUWithoutADriver(t *testing.T) {
	t.Parallel()
	g := newGPUModels(t)
	g.write("needy", gpuLarge(1))
	g.write("modest", gpuModel{keys: "gpu: {exclusive: true, optional: true}", adds: 2})
	hidden := mesh.Folder(t, map[string]string{"libnvidia-ml.so.1": ""}) // For a machine that has one.
	m, up := gpuUp(t, []string{"LD_LIBRARY_PATH=" + hidden}, g.dir)

	require.Regexp(t, `needs 6GiB on a GPU, but \S+ has none to use: no NVIDIA driver was found`, gpuAwaitRevision(t, m, up, "needy", gpuFailed).Error)
	up.Await(`using the CPU, since the GPU is optional.*model=modest.*no NVIDIA driver`)
	require.Equal(t, "cpu", gpuAwaitRevision(t, m, up, "modest", gpuHolds).Device)
	gpuRequireAnswer(t, m, "modest", 2)
	up.Stop()
}
