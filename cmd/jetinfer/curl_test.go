package main

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

func modelTaking(name string, service spec.Service, inputs ...tensor.Info) *spec.Model {
	return &spec.Model{Name: name, Versions: []*spec.Version{{Service: service, Inputs: inputs}}}
}

func TestAShellSendsWhatTheModelTakes(t *testing.T) {
	dir := t.TempDir()
	clip := filepath.Join(dir, "a clip.mp4")
	require.NoError(t, os.WriteFile(clip, []byte("moving"), 0o600))
	info := func(name string, datatype tensor.Datatype, contentType string, shape ...int) tensor.Info {
		return tensor.Info{Name: name, Datatype: datatype, Shape: shape, ContentType: contentType}
	}
	odd := info("it's 100% $(touch ran) \\n", tensor.Bytes, "", -1)
	for name, inputs := range map[string][]tensor.Info{
		"small":   {odd, info("x", tensor.FP32, "", -1, 2)},
		"large":   {odd, info("x", tensor.FP16, "", -1, 3, 224, 224), info("mask", tensor.Bool, "", -1, 4096)},
		"picture": {info("x", tensor.Bytes, "image/png", -1)},
		"videos":  {info("a", tensor.Bytes, "video/mp4", -1), info("b", tensor.Bytes, "video/mp4", -1), odd, info("x", tensor.Int64, "", -1, 2)},
	} {
		for _, typed := range []*spec.Typed{nil, spec.NewTyped(inputs, nil)} {
			model := modelTaking("m", spec.ServiceModel, inputs...)
			v := model.Latest()
			v.Typed = typed
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				body, _ := io.ReadAll(r.Body) // A short body fails below.
				call, err := codec.DecodePredict(v, r.Header.Get("Content-Type"), body)
				assert.NoError(t, err, name)
				assert.Len(t, call.Inputs, len(inputs), name)
				for _, given := range call.Inputs {
					declared, _ := tensor.FindInfo(inputs, given.Name)
					assert.NoError(t, declared.Check(given), name)
					if given.Name == odd.Name {
						assert.Equal(t, [][]byte{[]byte("hello")}, given.Elements(), name)
					}
				}
				_, _ = io.WriteString(w, r.URL.Path)
			}))
			line := welcome{url: server.URL}.curlLine(model, "")
			shell := exec.CommandContext(t.Context(), "sh", "-c", line)
			shell.Dir, shell.Env = dir, append(shell.Environ(), "no_proxy=*", "FILE="+clip, "FILE2="+clip)
			path, err := shell.Output()
			server.Close()
			require.NoError(t, err, line)
			assert.Equal(t, "/api/models/m/predict", string(path), line)
		}
	}
	assert.NoFileExists(t, filepath.Join(dir, "ran"))
}

func TestCurlLineFollowsHowAModelIsCalled(t *testing.T) {
	w, model := welcome{url: "http://host", keyed: true}, modelTaking("m", spec.ServiceModel, tensor.Info{Name: "x", Datatype: tensor.Bool})
	model.Latest().Streaming, model.Latest().Sequence = true, &spec.Sequence{}
	require.Equal(t, `curl -H "Authorization: Bearer $KEY" -N -H 'Accept: text/event-stream' -d '{"x":true}' `+
		`'http://host/api/models/m/predict?param.sequence_id=1&param.sequence_start=true&param.sequence_end=true'`, w.curlLine(model, ""))

	model.Latest().Inputs[0].Shape = tensor.Shape{1 << 40, 1 << 40}
	require.Equal(t, `curl -H "Authorization: Bearer $KEY" 'http://host/openapi.json?model=m'`, w.curlLine(model, ""))
}

func TestTheFirstModelGetsTheFoldersSample(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my models", "main")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "samples"), 0o755))
	for _, name := range []string{".hidden", "cat.png", "notes.md"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "samples", name), nil, 0o644))
	}
	flag := func(name string) tensor.Info { return tensor.Info{Name: name, Datatype: tensor.Bool} }
	outer := modelTaking("outer", spec.ServiceEnsemble)
	outer.Latest().Ensemble = &spec.Ensemble{Steps: []spec.Step{{Model: "step"}}}
	w := welcome{dir: dir, url: "http://[::1]:8000", models: []*spec.Model{
		modelTaking("step", spec.ServiceModel, flag("a")), outer,
		modelTaking("twin", spec.ServiceModel, flag("b")), modelTaking("other", spec.ServiceModel, flag("b")),
	}}
	sample := "  curl --data-binary '@" + dir + "/samples/cat.png' 'http://[::1]:8000/api/models/"
	require.Equal(t, sample+"outer/predict'\n"+`  curl -d '{"b":true}' 'http://[::1]:8000/api/models/other/predict'`+"\n", w.curlLines())

	w.models = append(w.models, modelTaking("main", spec.ServiceModel, flag("c")))
	require.Contains(t, w.curlLines(), sample+"main/predict'\n")
}
