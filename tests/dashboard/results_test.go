//go:build browser

package dashboard

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (d dashboard) offersAWholeResult(t *testing.T) {
	id := mesh.Decode[client.Task](t, d.Post("/api/models/gallery/tasks", `{"n": [14]}`)).ID
	result := d.Get("/api/tasks/" + id + "/result?wait=30s")
	page := d.open(t, "tasks/"+id)
	assert.Equal(t, "FP32 [3]", page.Text("[data-output=scores] .mono"))
	assert.Equal(t, []string{"0.008", "3e-5", "0.992"}, page.Texts(".score"))
	page.AwaitText("[data-output=lines] .omission", "The first 50,000 characters of 14 values.")

	page.AwaitText("[data-output=scans] .omission", "The first 12 of 14 files.")
	page.Click("[data-output=scans] .omission button")
	page.AwaitCount("[data-output=scans] .file", 14)
	name, content := page.Save("[data-output=scans] .file:last-child")
	assert.Equal(t, []string{id + "-scans-14.tiff", "II*\x00scan 14"}, []string{name, content})

	// The drawing's script would write to the console.
	page.Await(`document.querySelector('[data-output=drawing] img').naturalWidth > 0`)
	name, content = page.Save("[data-output=drawing] .file")
	assert.Equal(t, []string{id + "-drawing.svg", mesh.Output[[]string](t, result, "drawing")[0]}, []string{name, content})
	assert.True(t, browser.Eval[bool](page, `document.querySelector('[data-output=drawing] a').href.startsWith('data:application/octet-stream')`))

	_, content = page.Save(`[data-saves="` + id + `.json"]`)
	assert.JSONEq(t, result.Body, content)
}

// The default version of words has other outputs than the one that runs this task.
func (d dashboard) describesAResultByItsOwnVersion(t *testing.T) {
	id := mesh.Decode[client.Task](t, d.Post("/api/models/words/tasks?version=1", `{"sentence": "a b"}`)).ID
	require.EqualValues(t, "succeeded", d.task(t, id+"?wait=30s").State)
	assert.Equal(t, "BYTES [2]", d.open(t, "tasks/"+id).Text("[data-output=words] .mono"))
}

func (d dashboard) keepsAWholeStream(t *testing.T) {
	text := strings.Repeat("é😀 ", 30)
	page := d.open(t, "try/tokens")
	page.Paste("#input-0", text)
	page.Click("#run")
	page.AwaitText(".answer", "Done")
	assert.Equal(t, text, page.Text("[data-output=token] .value"))
	assert.Regexp(t, `(?s)^\[\[0\],.* \[209\]\]$`, page.Text("[data-output=index] .value"))
	assert.Empty(t, page.Texts(".answer .file"))
	name, content := page.Save(".answer [data-saves]")
	assert.Equal(t, "tokens.jsonl", name)
	assert.Equal(t, 210, strings.Count(content, "\n"))
}

func (d dashboard) savesUntypedBytes(t *testing.T) {
	const signature = "inputs: [{name: text, datatype: BYTES, shape: [1]}]\n"
	d.Push(mesh.Folder(t, map[string]string{
		"raw/model.yaml": signature + "outputs: [{name: valid, datatype: BYTES, shape: [1]}, {name: cut, datatype: BYTES, shape: [1]}, {name: split, datatype: BYTES, shape: [2]}]",
		"raw/model.py": `class Model:
    def predict(self, inputs):
        return {"valid": [b"a\0\r\n"], "cut": [b"ab\xc3"], "split": [b"a\xc3", b"\xa9"]}
`,
		"drip/model.yaml": signature + "streaming: true\noutputs: [{name: token, datatype: BYTES, shape: [1]}]",
		"drip/model.py": `class Model:
    def predict(self, inputs):
        yield from ({"token": [token]} for token in (b"a\xc3", b"\xa9", b"b\xc3"))
`,
	}))
	page := d.open(t, "try/raw")
	run := func() {
		page.Paste("#input-0", "go")
		page.Click("#run")
		page.AwaitText(".answer", "Done")
	}
	saved := func(selector string) string {
		_, content := page.Save(selector)
		return content
	}
	run()
	assert.Equal(t, "a\x00\r\n", saved("[data-output=valid] [data-saves]"))
	assert.Empty(t, page.Texts("[data-output=cut] .value"))
	assert.Equal(t, "ab\xc3", saved("[data-output=cut] .file"))
	assert.Equal(t, "a\xc3", saved("[data-output=split] .file"))

	page.Visit("#/try/drip")
	page.AwaitText("#curl", "drip")
	run()
	assert.Equal(t, "aéb", page.Text("[data-output=token] .value"))
	assert.Equal(t, "aéb\xc3", saved("[data-output=token] [data-saves]"))
}

// Once a stream has more than the page shows, further responses leave the view as it is until the end.
func (d dashboard) drawsALongStreamOnce(t *testing.T) {
	page := d.open(t, "try")
	page.AwaitText("h1", "")
	assert.Equal(t, []int{2001, 1_800_000, 60_000}, browser.Eval[[]int](page, `import('./assets/try/gathering.js').then(({ Gathering }) => {
		const stream = new Gathering({outputs: []});
		let [views, last] = [0, null];
		for (let i = 0; i < 60_000; i++) {
			stream.add({text: [String(i).padEnd(30)], index: [i]});
			[views, last] = [views + (stream.values !== last), stream.values];
		}
		stream.end();
		return [views, stream.values.text.length, stream.values.index.length];
	})`))
}

func (d dashboard) keepsWhatWasEntered(t *testing.T) {
	const entered = `[document.querySelector('#input-0')?.value, document.querySelector('#parameters')?.value, document.querySelector('.drop img')?.naturalWidth > 0].join() === 'kept,note=too,true'`
	page := d.open(t, "try/echo")
	page.Paste("#input-0", "kept")
	page.Drop(".drop", mesh.Path("examples", "digits", "samples", "7.png"))
	page.Click("summary")
	page.Paste("#parameters", "note=too")
	page.Choose("#try-version", "1")
	page.AwaitText("#curl", "version=1")
	page.Await(entered)
	page.Click("#run")
	page.AwaitText(".answer", "Done")

	page.Visit("#/tasks")
	page.Back()
	page.Await(entered)
	page.AwaitText("[data-output=note]", "too")
	page.Choose("#try-model", "double")
	page.Choose("#try-model", "echo")
	page.Await(entered)
}

func (d dashboard) givesACommandForManyRows(t *testing.T) {
	rows := strings.Repeat("1000000000000000001\t2000000000000000002\n", 3000)
	dir := mesh.Folder(t, map[string]string{"7.png": mesh.Read(t, "examples/digits/samples/7.png")})
	page := d.open(t, "try/echo")
	run := func() {
		t.Helper()
		name, content := page.Save(".omission [data-saves]")
		mesh.Write(t, dir, map[string]string{name: content})
		pairs := mesh.Output[[][2]int64](t, runShownCurl(t, page, dir), "pairs")
		require.Len(t, pairs, 3000)
		assert.Equal(t, [2]int64{1000000000000000001, 2000000000000000002}, pairs[2999])
	}
	page.AwaitText("#input-2", "")
	// Chromium takes seconds to type this many lines.
	browser.Eval[bool](page, `Object.assign(document.querySelector('#input-2'), {value: %s}).dispatchEvent(new Event('input'))`, rows)
	page.Paste("#input-0", "many")
	run()
	page.Drop(".drop", filepath.Join(dir, "7.png"))
	page.AwaitText("#curl", "files=@7.png")
	run()
}

func (d dashboard) sortsModels(t *testing.T) {
	page := d.open(t, "models?filter=rank")
	awaitOrder := func(want string) {
		t.Helper()
		page.Await(`[...document.querySelectorAll('tbody tr')].map((row) => row.dataset.row).join() === %s`, want)
	}
	awaitOrder("rank-2,rank-10")
	page.Click("[data-sort=Model]")
	awaitOrder("rank-10,rank-2")
	page.Resize(400, 700)
	page.Click("[data-value=ascending]")
	awaitOrder("rank-2,rank-10")
	page.Choose("#model-sort", "State")
	page.Await(`document.querySelector('#model-sort').checkVisibility() && location.hash.includes('sort=State')`)

	// The page gets these states, since other tests change the real ones.
	browser.Eval[bool](page, `{
		const send = fetch;
		window.fetch = async (url, options) => {
			if (!url.pathname.endsWith('/dashboard')) return send(url, options);
			const answer = await (await send(url, options)).json();
			const load = (name) => answer.state.survey.queues.find(({ model }) => model === name);
			Object.assign(load('rank-2'), {state: 'idle'});
			Object.assign(load('rank-10'), {state: 'no_replica'});
			Object.assign(load('double'), {rate: 1234, latency_p50_ms: 261, waiting: 1234, replicas: 12});
			for (const version of load('double').versions ?? []) Object.assign(version, {rate: 1234, latency_p50_ms: 261});
			return Response.json(answer);
		};
		true
	}`)
	pollNow(page)
	page.AwaitText("[data-row=rank-10]", "No replica")
	awaitOrder("rank-10,rank-2")
	page.Choose("#model-state", "Idle")
	awaitOrder("rank-2")

	page.Visit("#/models/rank-10")
	page.Resize(1280, 900)
	page.AwaitText(".step-figures", "p50 261 ms")
	page.Await(`document.querySelector('.step').offsetWidth < 180`)
	assert.True(t, browser.Eval[bool](page, `[...document.querySelectorAll('.step-figures')].every((figures) =>
		figures.offsetHeight < 40 && [figures, ...figures.children].every((part) => part.scrollWidth <= part.clientWidth))`), "a figure is cut off")
}
