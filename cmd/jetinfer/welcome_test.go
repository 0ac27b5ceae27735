package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func modelTaking(name string, service spec.Service, inputs ...tensor.Info) *spec.Model {
	return &spec.Model{Name: name, Versions: []*spec.Version{{Service: service, Inputs: inputs}}}
}

func TestCurlLineMakesUpABody(t *testing.T) {
	const predict, metadata = " http://host/api/models/m/predict", "curl http://host/v2/models/m"
	for _, c := range []struct {
		input tensor.Info
		want  string
	}{
		{tensor.Info{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}}, `curl -d '{"x":[[1,1]]}'` + predict},
		{tensor.Info{Name: "x", Datatype: tensor.Bool}, `curl -d '{"x":true}'` + predict},
		{tensor.Info{Name: "it's", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}}, `curl -d '{"it'\''s":["hello"]}'` + predict},
		{tensor.Info{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 3, 224, 224}}, metadata},
		{tensor.Info{Name: "x", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, ContentType: "image/png"}, metadata},
	} {
		model := modelTaking("m", spec.ServiceModel, c.input, tensor.Info{Name: "unsent", Optional: true})
		require.Equal(t, c.want, welcome{dir: t.TempDir(), url: "http://host"}.curlLine(model))
	}
}

func TestCurlLineSendsASampleToTheOutermostEnsemble(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "my models")
	require.NoError(t, os.MkdirAll(filepath.Join(dir, "samples"), 0o755))
	for _, name := range []string{".hidden", "cat.png", "notes.md"} {
		require.NoError(t, os.WriteFile(filepath.Join(dir, "samples", name), nil, 0o644))
	}
	w := welcome{dir: dir, url: "http://[::1]:8000", models: []*spec.Model{
		modelTaking("inner", spec.ServiceEnsemble), modelTaking("outer", spec.ServiceEnsemble), modelTaking("other", spec.ServiceModel),
	}}
	require.Equal(t, "curl --data-binary '@"+dir+"/samples/cat.png' 'http://[::1]:8000/api/models/outer/predict'", w.curlLine(w.modelsToTry()[0]))
}

func TestCurlLineAsksAStreamingModelForEvents(t *testing.T) {
	model := modelTaking("m", spec.ServiceModel, tensor.Info{Name: "x", Datatype: tensor.Bool})
	model.Latest().Streaming = true
	w := welcome{dir: t.TempDir(), url: "http://host", models: []*spec.Model{model}}
	require.Equal(t, `curl -N -H 'Accept: text/event-stream' -d '{"x":true}' http://host/api/models/m/predict`, w.curlLine(w.modelsToTry()[0]))
}
