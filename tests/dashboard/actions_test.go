//go:build browser

package dashboard

import (
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// pollNow spares a test the wait for the page's next turn.
func pollNow(page *browser.Page) {
	browser.Eval[bool](page, `document.dispatchEvent(new Event('visibilitychange'))`)
}

func (d dashboard) task(t *testing.T, id string) client.Task {
	t.Helper()
	return mesh.Decode[client.Task](t, d.Get("/api/tasks/"+id))
}

func (d dashboard) actsOnTheTaskAimedAt(t *testing.T) {
	submit := func() string {
		return mesh.Decode[client.Task](t, d.Post("/api/models/rank-2/tasks?delay=1h", `{"x": [[1]]}`)).ID
	}
	row := func(id string) string { return `[data-row="` + id + `"] ` }
	first, second := submit(), submit()
	page := d.open(t, "tasks?model=rank-2")
	page.AwaitCount("tbody tr", 2)
	click := page.Aim(row(first) + "[data-action=Cancel]")
	third := submit()
	pollNow(page)
	page.AwaitText(".tasks .pill", "holds still")
	click()
	page.AwaitText(row(first), "Cancelled")
	click()
	page.Press(kb.Enter)
	page.Hover("h1")
	page.AwaitCount("tbody tr", 3)
	assert.Empty(t, page.Texts(".error-text"))

	page.Visit("#/tasks/" + second)
	click = page.Aim("[data-action=Cancel]")
	click()
	page.AwaitText(".ending", "Cancelled before it began")
	page.Press(kb.Enter)
	click()
	assert.NotContains(t, page.Text("main"), "failed")
	assert.Empty(t, page.Texts("[data-action][aria-disabled]"))
	for id, want := range map[string]string{first: "cancelled", second: "cancelled", third: "queued"} {
		assert.EqualValues(t, want, d.task(t, id).State)
	}
}

func (d dashboard) saysWhyNothingWasRetried(t *testing.T) {
	id := mesh.Decode[client.Task](t, d.Post("/api/models/errands/tasks", `{"x": [[1]]}`)).ID
	require.EqualValues(t, "failed", d.task(t, id+"?wait=30s").State)
	page := d.open(t, "tasks?model=errand&state=failed")
	page.AwaitText("tbody", "no errands today")
	for _, width := range []int64{380, 1280} {
		page.Resize(width, 900)
		click := page.Aim("#retry-failed")
		click()
		click()
		assert.Empty(t, page.Texts(".outcome, #confirm-retry"), "a second click confirms at %d px", width)
	}
	page.Click("#retry-failed")
	page.Click("#confirm-retry")
	page.AwaitText(".outcome .warn", "No task was queuedLeft 1 task: a step runs again when its ensemble's task is retried.")

	assert.Empty(t, page.Texts("tbody [data-action]"))
	page.Click("#dismiss")
	page.Click("tbody a")
	page.AwaitText(".details", "A step runs again when")
	assert.Empty(t, page.Texts("[data-action]"))
	page.Visit("#/tasks/" + id)
	page.AwaitText("[data-action]", "Retry")
}

func (d dashboard) submitsOneTask(t *testing.T) {
	tasks := func() []client.Task {
		return mesh.Decode[struct{ Tasks []client.Task }](t, d.Get("/api/tasks?model=rank-10")).Tasks
	}
	page := d.open(t, "try/rank-10")
	page.Paste("#input-0", "1 2")
	// The gateway gets each submission, and the page its answer only when the test says so.
	browser.Eval[bool](page, `{
		const send = fetch;
		window.answers = [];
		window.fetch = async (url, options) => {
			const response = await send(url, options);
			if (options.method === 'POST') await new Promise((arrive, lose) => answers.push({arrive, lose}));
			return response;
		};
		true
	}`)
	page.Click("#submit-task")
	page.AwaitText("#submit-task", "Submitting…")
	page.Click("#submit-task")
	page.Press(kb.Enter)
	page.Await(`answers.length === 1 && !answers.pop().lose()`)
	page.AwaitText(".failure", "may not have arrived")

	page.Click("#submit-task")
	page.Await(`answers.length === 1`)
	page.Choose("#try-version", "1")
	page.AwaitText("#curl", "version=1")
	assert.Equal(t, "Submitting…", page.Text("#submit-task"))
	page.Visit("#/gpus")
	assert.Equal(t, "#/gpus", browser.Eval[string](page, `answers[0].arrive(), new Promise((resolve) => setTimeout(() => resolve(location.hash), 100))`))
	page.Back()
	require.Len(t, tasks(), 1)
	page.AwaitText("form [role=status] a", tasks()[0].ID)
}

func (d dashboard) copiesACommandThatRuns(t *testing.T) {
	page := d.open(t, "tasks")
	page.AwaitText("h1", "Tasks")
	assert.Equal(t, `JETINFER_NATS=tls://"$KEY"@127.0.0.1:4222,nats://"$KEY"@b:1 jetinfer status --nats-ca 'my ca.pem'`,
		browser.Eval[string](page, `import('./assets/lib/shell.js').then(({ setBroker, aimed }) => {
			setBroker({url: 'tls://0.0.0.0:4222,b:1', needs_key: true, flags: {'nats-ca': 'my ca.pem'}});
			return aimed('jetinfer status');
		})`))

	assert.Equal(t, `jetinfer model --nats b:1 -- -x`, browser.Eval[string](page, `import('./assets/lib/shell.js').then(({ setBroker, aimed }) => {
		setBroker({url: 'b:1'});
		return aimed('jetinfer model -- -x');
	})`))

	page.Visit("#/try/double")
	page.Paste("#input-0", "1")
	// A page that came by plain HTTP from another host has no navigator.clipboard.
	browser.Eval[bool](page, `Object.defineProperty(navigator, 'clipboard', {value: undefined}), true`)
	page.Click("#copy")
	page.AwaitText("#copy", "Copied")
	assert.Empty(t, page.Texts(".paused"))
	want := page.Text("#curl")
	page.Click("#input-0")
	page.PasteClipboard()
	assert.Contains(t, browser.Eval[string](page, `document.activeElement.value`), want)

	browser.Eval[bool](page, `document.activeElement.blur(), getSelection().selectAllChildren(document.querySelector('h1')), true`)
	page.Await(`document.querySelector('.pause').checkVisibility()`)
	page.Click(".pause button")
	page.AwaitCount(".paused", 0)
}
