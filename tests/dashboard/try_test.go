//go:build browser

package dashboard

import (
	"encoding/json"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// runShownCurl runs the page's command in a shell, in dir.
func runShownCurl(t *testing.T, page *browser.Page, dir string) mesh.Answer {
	t.Helper()
	command := page.Text("#curl")
	assert.NotRegexp(t, `[\x00-\x09\x0b-\x1f]`, command, "a terminal would act on a control character")
	shell := exec.CommandContext(t.Context(), "sh", "-c", command)
	shell.Dir, shell.Env = dir, append(shell.Environ(), "no_proxy=*")
	output, err := shell.Output()
	require.NoError(t, err, command)
	return mesh.Answer{Status: 200, Body: string(output)}
}

func (d dashboard) triesAnImage(t *testing.T) {
	samples := mesh.Path("examples", "digits", "samples")
	page := d.open(t, "try/digits")
	page.Click("#run")
	page.AwaitText("[data-input=image] [role=alert]", "Choose a file")

	page.Drop(".drop", filepath.Join(samples, "7.png"))
	page.Await(`document.querySelector('.drop img')?.naturalWidth > 0`)
	page.Click("#run")
	assert.Equal(t, "7", page.Text("[data-output=digit] .value"))
	assert.Equal(t, "7", page.Text("[data-output=probabilities] .best .muted"))
	steps := page.Texts(".waterfall-step")
	require.ElementsMatch(t, []string{"digits", "prep", "logistic", "mlp", "forest", "label"}, steps)
	assert.Equal(t, []string{"digits", "prep", "label"}, []string{steps[0], steps[1], steps[5]})
	assert.IsNonDecreasing(t, browser.Eval[[]float64](page, `[...document.querySelectorAll('.waterfall .waited')].map((bar) => bar.getBoundingClientRect().x)`))
	assert.Equal(t, []string{"7"}, mesh.Output[[]string](t, runShownCurl(t, page, samples), "digit"))

	page.Drop(".drop", filepath.Join(samples, "3.png"), filepath.Join(samples, "0.png"))
	page.AwaitCount(".drop img", 2)
	assert.Equal(t, "Out of date", page.Text(".answer .badge"))
	page.Click("#run")
	page.AwaitText("[data-output=digit] .value", `["3", "0"]`)
}

func (d dashboard) triesHostileText(t *testing.T) {
	const (
		text     = "@secret;type=x 'single' \"double\" $(touch ran) `touch ran` $HOME \\ ! é😀\nsecond\tline \x1b[0m " + hostileMarkup
		note     = `a&b=c#d 'e' [1-2] $(touch ran)`
		fileName = `-it's "a"; b,c $(touch ran) \ <b>.png`
	)
	picture := mesh.Read(t, "examples/digits/samples/7.png")
	dir := mesh.Folder(t, map[string]string{fileName: picture})
	page := d.open(t, "try/echo")
	call := func() mesh.Answer {
		t.Helper()
		page.Click("#run")
		page.AwaitText(".answer", "Done")
		assert.Equal(t, []string{text, note}, page.Texts(".output .value"))
		answer := runShownCurl(t, page, dir)
		assert.Equal(t, []string{text}, mesh.Output[[]string](t, answer, "<i>echo</i>"))
		assert.Equal(t, []string{note}, mesh.Output[[]string](t, answer, "note"))
		assert.NoFileExists(t, filepath.Join(dir, "ran"))
		return answer
	}
	page.Paste("#input-0", text)
	page.Click("summary")
	page.Paste("#parameters", "note="+note)
	call()
	assert.Equal(t, "<i>echo</i>", page.Text(".output strong"))

	// With a file, the body is a form.
	page.Drop(".drop", filepath.Join(dir, fileName))
	page.AwaitText(".drop", fileName)
	assert.Equal(t, []struct{ B64 []byte }{{[]byte(picture)}}, mesh.Output[[]struct{ B64 []byte }](t, call(), "files"))
	page.Await(`document.querySelector('[data-output=files] img').naturalWidth > 0`)

	page.ExpectFailedRequests()
	page.Paste("#input-0", "refuse "+hostileMarkup)
	page.Click("#run")
	page.AwaitText(".answer .failure", hostileMarkup)
	page.AwaitText(".answer .failure", "invalid_input")
	assert.Empty(t, page.Texts(".injected, main i, main script"))
}

func (d dashboard) triesNumbers(t *testing.T) {
	page := d.open(t, "try/double")
	for pasted, want := range map[string]string{
		"[[1, 2.5]]":                 "[[2, 5]]",
		"1, 2 ,3\n":                  "[[2, 4, 6]]",
		"+.5 007 -1.e1":              "[[1, 14, -20]]",
		"1\t2\r\n\r\n3\t4\r\n":       "[[2, 4],\n [6, 8]]",
		"1,5;2,25\n−0,5;0":           "[[3, 4.5],\n [-1, 0]]",
		"[[1, NaN], [-Infinity, 2]]": "[[2, null],\n [null, 4]]",
	} {
		page.Paste("#input-0", pasted)
		page.Click("#run")
		page.AwaitText("[data-output=y] .value", want)
	}

	page.Choose("#try-model", "echo")
	page.Choose("#try-version", "1")
	for pasted, problem := range map[string]string{
		"1 2 3":         "Row 1 has 3 cells, but shape [-1, 2] takes 2 cells in a row.",
		"1 two":         "Row 1, cell 2: “two” is not a number.",
		"1,200\t35,000": "Row 1, cell 1: “1,200” could be 1200 or 1.200",
		"[[1, 2]":       "This is not valid JSON",
	} {
		page.Paste("#input-2", pasted)
		page.Click("#run")
		page.AwaitText("[data-input=pairs] [role=alert]", problem)
	}
	// JavaScript's numbers cannot hold the first of these.
	page.Paste("#input-2", "9007199254740993 1\n2 3")
	page.Click("#run")
	assert.Equal(t, "[[9007199254740993, 1],\n [2, 3]]", page.Text("[data-output=pairs] .value"))
	assert.Contains(t, page.Text("#curl"), "version=1")
	assert.Equal(t, json.RawMessage(`[[9007199254740993,1],[2,3]]`), mesh.Output[json.RawMessage](t, runShownCurl(t, page, t.TempDir()), "pairs"))
}

func (d dashboard) triesAStream(t *testing.T) {
	page := d.open(t, "try/words")
	page.Paste("#input-0", "once again")
	page.Click("#run")
	page.AwaitText("[data-output=word]", "once again and again and again")
	page.AwaitText(".answer", "Running")
	page.Click("#stop")
	page.AwaitText(".answer", "Stopped")

	// The model's one instance is free again only if the stream has really ended.
	page.Paste("#input-0", "one two three")
	page.Click("#run")
	page.AwaitText(".answer", "Done")
	assert.Equal(t, "one two three ", page.Text("[data-output=word] .value"))
	assert.Contains(t, page.Text(".answer"), "3 responses")
	assert.Regexp(t, `(?s)one .*two .*three .*event: end`, runShownCurl(t, page, t.TempDir()).Body)

	page.Paste("#input-0", "start fail")
	page.Click("#run")
	page.AwaitText(".answer .failure", "out of words")
	assert.Equal(t, "start ", page.Text("[data-output=word] .value"))

	// Version 1 has another input and does not stream.
	page.Choose("#try-version", "1")
	page.AwaitText("#submit-task", "")
	page.Paste("[data-input=sentence] textarea", "all at once")
	page.Click("#run")
	page.AwaitText("[data-output=words] .value", `["all", "at", "once"]`)
	assert.NotContains(t, page.Text("#curl"), "event-stream")
}
