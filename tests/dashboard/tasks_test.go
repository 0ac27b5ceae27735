//go:build browser

package dashboard

import (
	"encoding/json"
	"net/url"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (d dashboard) managesTasks(t *testing.T) {
	dir := t.TempDir()
	submit := func(text string) (row string) {
		body, err := json.Marshal(map[string]string{"text": text})
		require.NoError(t, err)
		answer := d.Post("/api/models/chore/tasks?param.release="+url.QueryEscape(filepath.Join(dir, "release")), string(body))
		return `[data-row="` + mesh.Decode[struct{ ID string }](t, answer).ID + `"] `
	}
	page := d.open(t, "tasks")
	page.Choose("#task-model", "chore")
	page.AwaitText(".empty", "tasks of chore")

	failed, alsoFailed := submit("fail "+hostileMarkup), submit("fail too")
	page.AwaitText(failed+".error-text", hostileMarkup)
	page.AwaitText(alsoFailed, "Failed")
	held := submit("hold")
	page.AwaitText(held, "Running40%")
	page.Click("[data-value=running]")
	page.AwaitCount("tbody tr", 1)
	page.Click(held + "[data-action=Cancel]")
	page.Hover("h1")
	page.AwaitText(".empty", "No running tasks of chore")

	page.Click("[data-value=cancelled]")
	page.AwaitText(held, "Cancelled")
	mesh.Write(t, dir, map[string]string{"release": ""})
	page.Click(held + "[data-action=Retry]")
	page.Hover("h1")
	page.AwaitText(".empty", "No cancelled tasks of chore")

	page.Click("[data-value=failed]")
	page.AwaitCount("tbody tr", 2)
	page.Click("#retry-failed")
	page.AwaitText("#confirm-retry", "Yes, retry those of chore")
	page.Click("#confirm-retry")
	page.AwaitText("[role=status]", "Queued 2 failed tasks again")

	page.Click("[data-value=succeeded]")
	page.Reload()
	page.AwaitCount("tbody tr", 3)
	page.AwaitText("[aria-pressed=true]", "Succeeded")
	page.Click(failed + "a")
	assert.Equal(t, "fail "+hostileMarkup, page.Text("[data-output=echo] .value"))
	assert.Empty(t, page.Texts(".injected"))

	page.Visit("#/try/chore")
	page.Paste("#input-0", "from the form")
	page.Click("#submit-task")
	page.AwaitText("h1", "Succeeded")
	assert.Equal(t, "from the form", page.Text("[data-output=echo] .value"))

	page.ExpectFailedRequests()
	page.Visit("#/tasks/" + url.PathEscape("no/such?task"))
	page.AwaitText(".failure", "Could not read the task")
}

func (d dashboard) pagesThroughTasks(t *testing.T) {
	var ids []string
	for range 52 {
		answer := d.Post("/api/models/label/tasks?delay=1h", `{"scores": [1, 0, 0, 0, 0, 0, 0, 0, 0, 0]}`)
		ids = append(ids, mesh.Decode[struct{ ID string }](t, answer).ID)
	}
	page := d.open(t, "tasks?model=label")
	page.AwaitCount("tbody tr", 50)
	assert.Equal(t, ids[51], page.Text("tbody a"))
	page.Click("#next")
	page.AwaitCount("tbody tr", 2)
	page.Click("tbody a")
	page.AwaitText("h1", ids[1])
	page.Back()
	page.AwaitText(".pager", "Page 2")
	page.AwaitCount("tbody tr", 2)
	page.Click("#previous")
	page.AwaitCount("tbody tr", 50)
	page.Click("tbody tr:last-child a")
	page.AwaitText("h1", ids[2])
	page.Back()
	page.Await(`scrollY > 1000`)
	page.Choose("#task-order", "model")
	page.AwaitText("tbody tr:first-child", ids[0])
}
