//go:build browser

package access

import (
	"maps"
	"net/http"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/client"
	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/fixture"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func TestDashboardAsksForAKey(t *testing.T) {
	t.Parallel()
	m := mesh.Up(t, fixture.DoubleModel(t, "batch: false"), "--sync=interval", "--keys", fixture.KeysFile(t, fixture.UsualKeys()+fixture.KeyEntry("thrifty", "operator", ", rate: 2")))
	submit := func(name string) string {
		return mesh.Decode[client.Task](t, m.Post("/api/models/double/tasks", fixture.FourOnes, fixture.Bearer(name)...)).ID
	}
	shops, labs := submit("shop"), submit("lab")
	page := browser.Start(t).OpenExpectingFailures(t, m.HTTP+"/")
	signIn := func(name string) {
		page.Await(`document.activeElement.id === 'key'`)
		page.Paste("#key", fixture.KeyOf(name))
		page.Click("#sign-in")
	}
	signIn("nobödy€")
	page.AwaitText("[role=alert]", "does not know that key")

	signIn("shop")
	page.Paste("#input-0", "1 2")
	page.Click("#run")
	page.AwaitCount("[data-output=y]", 1)
	assert.Equal(t, []string{"Try it", "Tasks"}, page.Texts("nav a"))
	assert.Contains(t, page.Text("#curl"), `-H "Authorization: Bearer $KEY"`)
	assert.NotContains(t, browser.Eval[string](page, `document.documentElement.outerHTML + location.href + JSON.stringify(localStorage) + document.cookie`), fixture.Canary)
	page.Visit("tasks")
	page.Reload()
	page.AwaitText("main", shops[len(shops)-6:])
	assert.NotContains(t, page.Text("main"), labs[len(labs)-6:])

	forClients := mesh.Decode[map[string]any](t, m.Do(http.MethodGet, "/api/dashboard", "", fixture.Bearer("shop")...))
	assert.ElementsMatch(t, []string{"caller", "models"}, slices.Collect(maps.Keys(forClients)))
	assert.NotRegexp(t, fixture.Canary+"|jk_", m.Do(http.MethodGet, "/api/dashboard", "", fixture.Bearer("admin")...).Body)
	page.Visit("#/replicas")
	page.AwaitText(".empty", "Replicas needs an operator’s key")
	page.Click("#other-key")
	signIn("thrifty")
	page.AwaitText("tbody", "gateway")
	page.Visit("#/tasks?model=none")
	page.Choose("#task-model", "")
	page.AwaitText("main", labs[len(labs)-6:])
	assert.Empty(t, page.Texts(".outage, .failure"))

	page.Click("#sign-out")
	page.AwaitCount("#key", 1)
	require.Zero(t, browser.Eval[int](page, `sessionStorage.length`))
	signIn("admin")
	page.AwaitText("main", labs[len(labs)-6:])
	assert.Contains(t, page.Texts("nav a"), "Replicas")
}
