//go:build browser

package dashboard

import (
	"testing"

	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (d dashboard) comparesVersions(t *testing.T) {
	onnx := mesh.Read(t, "tests/testdata/models/double/model.onnx")
	m := mesh.Up(t, mesh.Folder(t, map[string]string{
		"double/1/model.onnx": onnx, "double/2/model.onnx": onnx, "double/model.yaml": "cache: true\nshadow: {version: 2, share: 1}",
	}))
	page := d.browser.Open(t, m.HTTP+"/#/models/double")
	page.AwaitText("#shadow", "Nothing has been compared yet")
	page.AwaitText(`tr[data-row="2"]`, "Shadow")
	for range 4 {
		m.Predict("double", fixture.FourOnes)
	}
	page.AwaitText(`#shadow tr[data-row="y"]`, "100%")
	page.AwaitText(`tr[data-row="1"] [data-label="Cached"]`, "75%")
	page.AwaitText(`tr[data-row="1"] [data-label="p99"]`, "s")
}
