package runtimes_test

import (
	"log/slog"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

func loadOn(t *testing.T, v *spec.Version, dir string, device load.Device) []infer.Runner {
	t.Helper()
	runners, err := runtimes.All().Load(t.Context(), load.Request{Version: v, Dir: dir, Device: device, Log: slog.New(slog.NewTextHandler(t.Output(), nil))})
	require.NoError(t, err)
	t.Cleanup(func() {
		for _, runner := range runners {
			require.NoError(t, runner.Close())
		}
	})
	return runners
}

// evaluate returns the text of a Python expression in the load of a model like v.
func evaluate(t *testing.T, v spec.Version, device load.Device, expression string) string {
	t.Helper()
	dir := t.TempDir()
	source := "import ctypes, os\nclass Model:\n  def load(self, context): self.y = str((" + expression + "))\n" +
		"  def predict(self, inputs): return {'y': self.y}\n"
	require.NoError(t, os.WriteFile(filepath.Join(dir, "model.py"), []byte(source), 0o644))
	v.Model, v.Runtime, v.Entry, v.Instances = "m", spec.RuntimePython, "model.py", max(v.Instances, 1)
	v.Outputs = []tensor.Info{{Name: "y", Datatype: tensor.Bytes}}
	outputs, err := loadOn(t, &v, dir, device)[0].Run(t.Context(), infer.Batch{})
	require.NoError(t, err)
	return string(outputs[0].Elements()[0])
}

func TestWhichGPUsAPythonModelSees(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "0,1")
	for name, c := range map[string]struct {
		version spec.Version
		device  load.Device
		want    string
	}{
		"its share of one": {
			spec.Version{Service: spec.ServiceModel, GPU: &spec.GPU{Memory: 600}, Instances: 2},
			load.Device{UUID: "GPU-b", Memory: 600}, "('GPU-b', 'cuda', 300)",
		},
		"a whole one": {
			spec.Version{Service: spec.ServiceModel, GPU: &spec.GPU{Exclusive: true}},
			load.Device{UUID: "GPU-b"}, "('GPU-b', 'cuda', None)",
		},
		"none after falling back": {
			version: spec.Version{Service: spec.ServiceModel, GPU: &spec.GPU{Memory: 600, Optional: true}}, want: "('', 'cpu', None)",
		},
		"none on the preprocess service":  {version: spec.Version{Service: spec.ServicePreprocess}, want: "('', 'cpu', None)"},
		"the replica's without a gpu key": {version: spec.Version{Service: spec.ServiceModel}, want: "('0,1', 'cpu', None)"},
	} {
		t.Run(name, func(t *testing.T) {
			require.Equal(t, c.want, evaluate(t, c.version, c.device, "os.environ['CUDA_VISIBLE_DEVICES'], context.device, context.gpu_memory"))
		})
	}
}
