//go:build browser

package dashboard

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// hostileMarkup would add an element and a console message to a page that took it for HTML.
const hostileMarkup = `<img class="injected" src=x onerror="console.error('ran')"></p><script>console.error('ran')</script>`

// dashboard is a browser, and a mesh that serves the digits example and testdata/dashboard.
type dashboard struct {
	*mesh.Mesh
	browser *browser.Browser
}

func (d dashboard) open(t *testing.T, page string) *browser.Page {
	t.Helper()
	return d.browser.Open(t, d.HTTP+"/#/"+page)
}

func TestDashboard(t *testing.T) {
	t.Parallel()
	chromium := browser.Start(t)
	m := mesh.Up(t, "examples/digits")
	m.Push("tests/testdata/dashboard")
	m.Push("tests/testdata/pages")
	for name, test := range map[string]func(dashboard, *testing.T){
		"bottleneck": dashboard.marksTheBottleneck,
		"keyboard":   dashboard.worksByKeyboard,
		"polling":    dashboard.pollsWithoutDisturbing,
		"narrow":     dashboard.fitsANarrowScreen,
		"dark":       dashboard.followsTheTheme,
		"outages":    dashboard.isHonestAboutOutages,
		"gpus":       dashboard.showsWhoHoldsAGPU,
		"tasks":      dashboard.managesTasks,
		"pages":      dashboard.pagesThroughTasks,
		"image":      dashboard.triesAnImage,
		"text":       dashboard.triesHostileText,
		"numbers":    dashboard.triesNumbers,
		"cells":      dashboard.readsCellsAsBatchDoes,
		"tables":     dashboard.keepsTheRowsOfATable,
		"stream":     dashboard.triesAStream,
		"typed":      dashboard.triesTypedModels,
		"chat":       dashboard.holdsAConversation,
		"versions":   dashboard.comparesVersions,
		"aim":        dashboard.actsOnTheTaskAimedAt,
		"retry all":  dashboard.saysWhyNothingWasRetried,
		"submit":     dashboard.submitsOneTask,
		"copy":       dashboard.copiesACommandThatRuns,
		"result":     dashboard.offersAWholeResult,
		"old result": dashboard.describesAResultByItsOwnVersion,
		"tokens":     dashboard.keepsAWholeStream,
		"draft":      dashboard.keepsWhatWasEntered,
		"many rows":  dashboard.givesACommandForManyRows,
		"sort":       dashboard.sortsModels,
		"prefix":     dashboard.worksBelowAPrefix,
		"verdicts":   dashboard.tellsWhatIsWrong,
		"all clear":  dashboard.givesTheServersAllClear,
		"bytes":      dashboard.savesUntypedBytes,
		"long":       dashboard.drawsALongStreamOnce,
		"long chat":  dashboard.boundsAChat,
		"frozen":     dashboard.noticesAFreeze,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(dashboard{m.For(t), chromium}, t)
		})
	}
}

func (d dashboard) marksTheBottleneck(t *testing.T) {
	const graph = `[data-ensemble=pipeline] `
	page := d.open(t, "")
	page.AwaitCount(graph+"[data-step]", 4)
	assert.ElementsMatch(t,
		[]string{"/inputs first", "first ponder", "/inputs aside", "first aside", "ponder both", "aside both", "both /outputs"},
		browser.Eval[[]string](page, `[...document.querySelectorAll(%s)].map((path) => path.dataset.edge)`, graph+"[data-edge]"))
	page.AwaitCount(graph+`.conditional[data-edge="first aside"]`, 1)
	assert.Empty(t, page.Texts(graph+".flag"))

	traffic := mesh.StartTraffic(t, 16, func() mesh.Answer { return d.Predict("pipeline", `{"x": [[1, 2]]}`) })
	page.AwaitText(graph+"[data-step=ponder] .flag", "Bottleneck")
	page.AwaitCount(graph+".flag", 1)
	page.Await(`/[1-9][\d.]*\/sp50 [\d.]+ m?s[1-9]\d* waiting1 replica/.test(document.querySelector(%s).textContent)`, graph+"[data-step=ponder]")
	page.AwaitText(".finding", "slow is holding up pipeline")
	page.AwaitText(".finding code", "jetinfer model slow")

	page.Click(graph + "[data-step=ponder]")
	page.AwaitText("h1", "slow")
	page.Await(`document.querySelectorAll('.chart').length === 4 &&
		[...document.querySelectorAll('.chart')].every((chart) => chart.querySelector('.line').getBBox().width > 0 && chart.querySelector('.line').getBBox().y < 100)`)
	page.AwaitText(`[data-row="1"] [data-label="Default traffic"]`, "100%")
	assert.Empty(t, traffic.Stop())
	page.AwaitCount(".finding", 0)
}

func (d dashboard) worksByKeyboard(t *testing.T) {
	page := d.open(t, "")
	page.AwaitText("h1", "Overview")
	tabTo := func(selector string) {
		t.Helper()
		page.AwaitText(selector, "")
		for presses := 0; !browser.Eval[bool](page, `document.activeElement.matches(%s)`, selector); presses++ {
			require.Less(t, presses, 20, "Tab does not reach %s", selector)
			page.Press(kb.Tab)
		}
		assert.Equal(t, "solid", browser.Eval[string](page, `getComputedStyle(document.activeElement).outlineStyle`), "%s does not show its focus", selector)
	}
	tabTo(`nav a[href="#/models"]`)
	page.Press(kb.Enter)
	tabTo("#filter")
	page.Press("ech")
	page.AwaitCount("tbody tr", 1)
	tabTo("tbody a")
	page.Press(kb.Enter)
	tabTo(`a[href="#/try/echo"]`)
	page.Press(kb.Enter)
	tabTo("#input-0")
	page.Press("typed")
	tabTo("#run")
	page.Press(kb.Enter)
	page.AwaitText(".output .value", "typed")
}

func (d dashboard) pollsWithoutDisturbing(t *testing.T) {
	page := d.open(t, "try/echo")
	page.Paste("#input-0", "half a thought")
	browser.Eval[bool](page, `{
		const send = fetch;
		window.polls = 0;
		window.fetch = (url, options) => (polls += url.pathname.endsWith('/ready'), send(url, options));
		document.activeElement.setSelectionRange(5, 6);
		true
	}`)
	page.Await(`polls >= 2`)
	assert.Equal(t, "input-0: half a thought 5-6",
		browser.Eval[string](page, `(({id, value, selectionStart, selectionEnd}) => id + ': ' + value + ' ' + selectionStart + '-' + selectionEnd)(document.activeElement)`))

	// The table's times change with every reading.
	page.Visit("#/replicas")
	page.AwaitText("tbody", "gateway")
	selected := browser.Eval[string](page, `polls = 0, getSelection().selectAllChildren(document.querySelector('tbody')), String(getSelection())`)
	page.Await(`polls >= 2`)
	assert.Equal(t, strings.TrimSpace(selected), browser.Eval[string](page, `String(getSelection()).trim()`))
	assert.Contains(t, browser.Eval[string](page, `document.querySelector('.connection').innerText`), "Paused")

	// Timers fire in order, so the page's own would have come before this one.
	assert.Zero(t, browser.Eval[int](page, `new Promise((resolve) => {
		Object.defineProperty(document, 'hidden', {value: true, configurable: true});
		polls = 0;
		document.dispatchEvent(new Event('visibilitychange'));
		setTimeout(() => resolve(polls), 3000);
	})`), "a hidden tab polls")
	page.Await(`(delete document.hidden, document.dispatchEvent(new Event('visibilitychange')), polls > 0)`)
}

func (d dashboard) fitsANarrowScreen(t *testing.T) {
	long := strings.Repeat("wide", 60)
	task := mesh.Decode[struct{ ID string }](t, d.Post("/api/models/echo/tasks", `{"text": "refuse`+long+`"}`))
	page := d.open(t, "try/echo")
	fits := func(where string) {
		t.Helper()
		for _, width := range []int64{320, 900} {
			page.Resize(width, 700)
			// The graph is laid out anew at the next frame.
			assert.Zero(t, browser.Eval[int](page, `new Promise((resolve) => requestAnimationFrame(() =>
				resolve(Math.max(document.documentElement.scrollWidth - document.documentElement.clientWidth, 0))))`), "%s scrolls sideways at %d", where, width)
		}
	}
	page.Paste("#input-0", long)
	page.Click("#run")
	page.AwaitCount(".waterfall", 1)
	fits("an answer")
	for fragment, text := range map[string]string{
		"": "logistic", "models": "logistic", "models/digits": "probabilities", "replicas": "logistic", "gpus": "No GPUs",
		"tasks?model=echo": long, "tasks/" + task.ID: long, "models/" + long: "There is no model",
	} {
		page.Visit("#/" + fragment)
		page.AwaitText("main", text)
		fits(fragment)
	}
}

func (d dashboard) followsTheTheme(t *testing.T) {
	page := d.open(t, "")
	awaitTheme := func(dark bool) {
		t.Helper()
		page.Await(fmt.Sprintf(`((green) => green(getComputedStyle(document.documentElement).backgroundColor) < 128 === %t &&
			green(getComputedStyle(document.body).color) > 128 === %[1]t)((colour) => colour.match(/\d+/g)[1])`, dark))
	}
	page.Prefer("light")
	awaitTheme(false)
	page.Prefer("dark")
	awaitTheme(true)
	page.Click("#theme")
	awaitTheme(false)
	page.Reload()
	page.AwaitText("h1", "Overview")
	awaitTheme(false)
}

func (d dashboard) worksBelowAPrefix(t *testing.T) {
	gateway, err := url.Parse(d.HTTP)
	require.NoError(t, err)
	forward := httputil.NewSingleHostReverseProxy(gateway)
	forward.ErrorHandler = func(w http.ResponseWriter, _ *http.Request, _ error) { w.WriteHeader(http.StatusBadGateway) }
	proxy := httptest.NewServer(http.StripPrefix("/team/mesh", forward))
	t.Cleanup(proxy.Close)

	page := d.browser.Open(t, proxy.URL+"/team/mesh/#/try/echo")
	page.Paste("#input-0", "through")
	page.Click("#run")
	page.AwaitText(".output .value", "through")
	assert.Contains(t, page.Text("#curl"), proxy.URL+"/team/mesh/api/models/echo/predict")
}
