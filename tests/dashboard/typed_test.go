//go:build browser

package dashboard

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (d dashboard) triesTypedModels(t *testing.T) {
	const text, fileName = `100% "\n" it's $(touch ran) ` + hostileMarkup, "it's $(touch ran).png"
	picture := mesh.Read(t, "examples/digits/samples/7.png")
	dir := mesh.Folder(t, map[string]string{fileName: picture})
	page := d.open(t, "try/typed")
	call := func(given string) mesh.Answer {
		t.Helper()
		page.Click("#run")
		page.AwaitText("[data-output=given] .value", given)
		assert.Equal(t, text, page.Text("[data-output=text] .value"))
		answer := runShownCurl(t, page, dir)
		assert.Equal(t, given, mesh.Output[string](t, answer, "given"))
		assert.Equal(t, text, mesh.Output[string](t, answer, "text"))
		return answer
	}
	page.AwaitText("form .doc", "Repeats <b>what</b> it is given.")
	assert.Equal(t, "How <i>many</i>.", page.Text("[data-input=count] .doc"))
	page.Paste("#input-0", text)
	call(`[3, False, 'a', 'unset', None]`)
	assert.Equal(t, "null", page.Text("[data-output=copy] .value"))

	page.Paste("#input-1", "1,5")
	page.Paste("#input-5", "[a]")
	page.Click("#run")
	page.AwaitText("[data-input=count] [role=alert]", "is not a number")
	page.AwaitText("[data-input=tags] [role=alert]", "not valid JSON")

	// With a file the body is a form, in which "null" and an empty text must stay text.
	page.Paste("#input-1", "9007199254740993")
	page.Choose("#input-2", "1")
	page.Choose("#input-3", "1")
	page.Click("[data-input=note] [data-value=value]")
	page.Paste("#input-5", `["<i>7</i>"]`)
	page.Drop(".drop", filepath.Join(dir, fileName))
	page.AwaitText(".drop", fileName)
	call(`[9007199254740993, True, 'null', '', ['<i>7</i>']]`)
	const records = `[{"tag": "<i>7</i>", "n": 9007199254740993}]`
	assert.Equal(t, records, page.Text("[data-output=records] .value"))
	page.Await(`document.querySelector('[data-output=copy] img').naturalWidth > 0`)

	// A form cannot say null for text, so the file then goes in JSON.
	page.Click("[data-input=note] [data-value=null]")
	answer := call(`[9007199254740993, True, 'null', None, ['<i>7</i>']]`)
	assert.Equal(t, picture, string(mesh.Output[struct{ B64 []byte }](t, answer, "copy").B64))
	assert.NoFileExists(t, filepath.Join(dir, "ran"))
	assert.Empty(t, page.Texts(".injected, main i, main b, main script"))

	page.Click("#submit-task")
	page.AwaitText("h1", "Succeeded")
	assert.Equal(t, records, page.Text("[data-output=records] .value"))
	page.Await(`document.querySelector('[data-output=copy] img').naturalWidth > 0`)

	page.Visit("#/try/teller")
	page.Paste("#input-0", "one two three")
	page.Click("#run")
	page.AwaitText(".answer", "Done")
	assert.Equal(t, "one|two|three|", page.Text("[data-output=output] .value"))
	assert.Contains(t, page.Text(".answer"), "3 responses")
	assert.Regexp(t, `(?s)one.*\n.*two.*\n.*three.*event: end`, runShownCurl(t, page, dir).Body)
}
