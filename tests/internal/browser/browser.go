//go:build browser

// Package browser drives headless Chromium for tests, as a person would.
package browser

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"

	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/chromedp"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

// windows is how many pages are open at once. Tests take turns with them, since a new one is costly.
const windows = 3

// Browser is a running Chromium.
type Browser struct {
	// free has the windows that no test is using. To chromedp, each is a context.
	free chan context.Context
}

// Start runs the program that CHROMIUM names, or else `chromium`, until the test ends.
func Start(t *testing.T) *Browser {
	t.Helper()
	path, err := exec.LookPath(cmp.Or(os.Getenv("CHROMIUM"), "chromium"))
	require.NoError(t, err, "install Chromium, or set CHROMIUM to its path")
	// chromedp turns the sandbox off for root alone, for whom Chromium does not start with it.
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(path), chromedp.DisableGPU, chromedp.StartTimeout(mesh.Patience),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("lang", "en-US"),
		// Chromium would start processes for parts of its own interface, which nobody sees.
		chromedp.Flag("disable-features", "Translate,SpareRendererForSitePerProcess,PreloadTopChromeWebUI,WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,BackForwardCache"))
	allocator, stop := chromedp.NewExecAllocator(context.Background(), options...)
	t.Cleanup(stop)
	ctx, quit := chromedp.NewContext(allocator)
	t.Cleanup(quit)
	require.NoError(t, chromedp.Do(ctx))
	b := &Browser{free: make(chan context.Context, windows)}
	b.free <- ctx
	for range windows - 1 {
		window, closeWindow := chromedp.NewContext(ctx, chromedp.WithNewWindow(true))
		t.Cleanup(closeWindow)
		require.NoError(t, chromedp.Do(window))
		b.free <- window
	}
	return b
}

// Open loads an address in the next free window. The test fails if the page
// writes to the console, or asks for anything that is not below the address's folder.
func (b *Browser) Open(t *testing.T, url string) *Page {
	t.Helper()
	return b.open(t, url, func(*Page) {})
}

// OpenExpectingFailures is Open for a page whose very first requests may fail.
func (b *Browser) OpenExpectingFailures(t *testing.T, url string) *Page {
	t.Helper()
	return b.open(t, url, (*Page).ExpectFailedRequests)
}

func (b *Browser) open(t *testing.T, url string, prepare func(*Page)) *Page {
	t.Helper()
	window := <-b.free
	ctx, stopWatching := context.WithCancel(window)
	p := &Page{t: t, ctx: ctx}
	prepare(p)
	base, _, _ := strings.Cut(url, "#")
	var watchers sync.WaitGroup
	messages, requests := chromedp.Console(ctx), chromedp.Events(ctx, network.RequestWillBeSent)
	watchers.Go(func() {
		for message, err := range messages {
			if err == nil && (message.Source != "network" || !p.failuresExpected.Load()) {
				t.Errorf("the console says %s (%s:%d)", message, message.URL, message.Line+1)
			}
		}
	})
	watchers.Go(func() {
		for sent, err := range requests {
			if err == nil && !strings.HasPrefix(sent.Request.URL, "data:") && !strings.HasPrefix(sent.Request.URL, "blob:") {
				assert.True(t, strings.HasPrefix(sent.Request.URL, base), "the page asked for %s", sent.Request.URL)
			}
		}
	})
	t.Cleanup(func() {
		if t.Failed() {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string](`document.body.innerText`))
			t.Logf("the page shows:\n%.3000s", text)
		}
		stopWatching()
		watchers.Wait()
		assert.NoError(t, chromedp.Do(window, chromedp.Navigate("about:blank")))
		b.free <- window
	})
	p.Resize(1280, 900)
	p.do(chromedp.Navigate(url))
	return p
}
