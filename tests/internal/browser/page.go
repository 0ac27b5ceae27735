//go:build browser

package browser

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// Page is one window. Methods that take a CSS selector wait for its element.
type Page struct {
	t                *testing.T
	ctx              context.Context //nolint:containedctx // To chromedp, a context is the window.
	failuresExpected atomic.Bool
}

// ExpectFailedRequests allows the lines that the browser itself logs for an error status or a lost connection.
func (p *Page) ExpectFailedRequests() { p.failuresExpected.Store(true) }

func run[T any](p *Page, action chromedp.Action[T]) T {
	p.t.Helper()
	ctx, cancel := context.WithTimeout(p.ctx, mesh.Patience)
	defer cancel()
	result, err := chromedp.Run(ctx, action)
	require.NoError(p.t, err)
	return result
}

func (p *Page) do(actions ...chromedp.Action[chromedp.Void]) {
	p.t.Helper()
	run(p, chromedp.Steps(actions...))
}

// Eval returns the value of JavaScript, in which each %s is one of the strings, quoted. A promise is waited for.
func Eval[T any](p *Page, script string, texts ...string) T {
	p.t.Helper()
	quoted := make([]any, len(texts))
	for i, text := range texts {
		quoted[i], _ = json.Marshal(text) // A string always encodes.
	}
	return run(p, chromedp.Evaluate[T](fmt.Sprintf(script, quoted...), chromedp.EvalAwaitPromise))
}

// Await waits until a JavaScript expression, written as for Eval, is true.
func (p *Page) Await(expression string, texts ...string) {
	p.t.Helper()
	mesh.Until(p.t, expression+" with "+strings.Join(texts, ", "), func() bool {
		require.False(p.t, p.t.Failed(), "no longer waiting for %s with %q", expression, texts)
		// Most of the waiting is done in the page, which costs less than asking again and again.
		return Eval[bool](p, `(async () => {
			for (let n = 0; n < 20; n++) {
				if (`+expression+`) return true;
				await new Promise((resolve) => setTimeout(resolve, 50));
			}
			return false;
		})()`, texts...)
	})
}

// AwaitText waits until some element that matches contains the text.
func (p *Page) AwaitText(selector, text string) {
	p.t.Helper()
	p.Await(`[...document.querySelectorAll(%s)].some((element) => element.textContent.includes(%s))`, selector, text)
}

// AwaitCount waits until exactly n elements match.
func (p *Page) AwaitCount(selector string, n int) {
	p.t.Helper()
	p.Await(fmt.Sprintf(`document.querySelectorAll(%%s).length === %d`, n), selector)
}

// Texts returns the text of every element that matches now.
func (p *Page) Texts(selector string) []string {
	p.t.Helper()
	return Eval[[]string](p, `[...document.querySelectorAll(%s)].map((element) => element.textContent)`, selector)
}

// Text returns the text of the first element that matches.
func (p *Page) Text(selector string) string {
	p.t.Helper()
	p.AwaitText(selector, "")
	return p.Texts(selector)[0]
}

// Visit changes the fragment of the address.
func (p *Page) Visit(fragment string) {
	p.t.Helper()
	Eval[bool](p, `new Promise((resolve) => {
		addEventListener('hashchange', () => resolve(true), {once: true});
		location.hash = %s;
	})`, fragment)
}

// Reload loads the page anew.
func (p *Page) Reload() {
	p.t.Helper()
	p.do(chromedp.Reload())
}

func (p *Page) middle(selector string) (x, y float64) {
	p.t.Helper()
	p.AwaitText(selector, "")
	point := Eval[[]float64](p, `((element) => {
		element.scrollIntoView({block: 'center'});
		const {x, y, width, height} = element.getBoundingClientRect();
		return [x + width / 2, y + height / 2];
	})(document.querySelector(%s))`, selector)
	return point[0], point[1]
}

// Click clicks with the mouse.
func (p *Page) Click(selector string) {
	p.t.Helper()
	p.do(chromedp.MouseClickXY(p.middle(selector)))
}

// Hover moves the mouse onto an element.
func (p *Page) Hover(selector string) {
	p.t.Helper()
	x, y := p.middle(selector)
	_, err := chromedp.Call(p.ctx, input.DispatchMouseEvent, input.DispatchMouseEventParams{Type: "mouseMoved", X: x, Y: y})
	require.NoError(p.t, err)
}

// Aim finds where an element is now. The function that it returns clicks there, whatever is there by then.
func (p *Page) Aim(selector string) (click func()) {
	p.t.Helper()
	p.Hover(selector)
	x, y := p.middle(selector)
	return func() {
		p.t.Helper()
		p.do(chromedp.MouseClickXY(x, y))
	}
}

// Back goes to the page before.
func (p *Page) Back() {
	p.t.Helper()
	Eval[bool](p, `new Promise((resolve) => {
		addEventListener('hashchange', () => resolve(true), {once: true});
		history.back();
	})`)
}

// Save clicks an element, and returns the name and content of the download that this begins.
func (p *Page) Save(selector string) (name, content string) {
	p.t.Helper()
	dir := p.t.TempDir()
	saving.Lock()
	defer saving.Unlock()
	_, err := chromedp.Call(p.ctx, cdpbrowser.SetDownloadBehavior, cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: dir})
	require.NoError(p.t, err)
	p.Click(selector)
	mesh.Until(p.t, "the download of "+selector, func() bool {
		files, _ := os.ReadDir(dir)
		if len(files) != 1 {
			return false
		}
		name = files[0].Name()
		return !strings.HasSuffix(name, ".crdownload") && !strings.HasPrefix(name, ".")
	})
	saved, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(p.t, err)
	return name, string(saved)
}

// saving is held while a page downloads, since a browser has one folder for that.
var saving sync.Mutex

// Press sends keys, which are characters or constants of chromedp's package kb, to the element that has the focus.
func (p *Page) Press(keys string) {
	p.t.Helper()
	p.do(chromedp.KeyEvent(keys))
}

// Paste replaces the text of a control.
func (p *Page) Paste(selector, text string) {
	p.t.Helper()
	p.Click(selector)
	Eval[bool](p, `document.activeElement.select(), true`)
	_, err := chromedp.Call(p.ctx, input.InsertText, input.InsertTextParams{Text: text})
	require.NoError(p.t, err)
}

// PasteClipboard pastes what was last copied into the element that has the focus.
func (p *Page) PasteClipboard() {
	p.t.Helper()
	_, err := chromedp.Call(p.ctx, input.DispatchKeyEvent, input.DispatchKeyEventParams{Type: "keyDown", Commands: []string{"paste"}})
	require.NoError(p.t, err)
}

// Choose picks an option of a select element.
func (p *Page) Choose(selector, value string) {
	p.t.Helper()
	p.Await(`[...document.querySelector(%s)?.options ?? []].some((option) => option.value === %s)`, selector, value)
	Eval[bool](p, `Object.assign(document.querySelector(%s), {value: %s}).dispatchEvent(new Event('change'))`, selector, value)
}

// Drop drags files onto an element.
func (p *Page) Drop(selector string, files ...string) {
	p.t.Helper()
	x, y := p.middle(selector)
	data := &input.DragData{Items: []*input.DragDataItem{}, Files: files, DragOperationsMask: 1}
	for _, stage := range []input.DispatchDragEventType{input.DispatchDragEventTypeDragEnter, input.DispatchDragEventTypeDragOver, input.DispatchDragEventTypeDrop} {
		_, err := chromedp.Call(p.ctx, input.DispatchDragEvent, input.DispatchDragEventParams{Type: stage, X: x, Y: y, Data: data})
		require.NoError(p.t, err)
	}
}

// Resize sets the size of the screen.
func (p *Page) Resize(width, height int64) {
	p.t.Helper()
	p.do(chromedp.EmulateViewport(width, height))
}

// Prefer sets the system's colour scheme: light or dark.
func (p *Page) Prefer(scheme string) {
	p.t.Helper()
	features := []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}
	_, err := chromedp.Call(p.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: features})
	require.NoError(p.t, err)
}
