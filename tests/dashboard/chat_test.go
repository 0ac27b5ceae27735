//go:build browser

package dashboard

import (
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (d dashboard) holdsAConversation(t *testing.T) {
	const answer = ".turn:last-child"
	d.Push(mesh.Folder(t, map[string]string{"parrot/model.py": mesh.Read(t, "tests/testdata/chat/parrot/model.py")}))
	page := d.open(t, "try/parrot")
	say := func(text, want string) {
		t.Helper()
		page.AwaitText("#chat-send:not([aria-disabled])", "Send")
		page.Paste("#chat-message", text)
		page.Press(kb.Enter)
		page.AwaitText(answer, want)
	}
	say("<i>one</i> two", "2 tokens")
	assert.Contains(t, page.Text(answer+" .said"), "<i>one</i> two")
	assert.Empty(t, page.Texts("main i"))

	page.ExpectFailedRequests()
	page.Click("#chat-clear")
	say("refuse", "the parrot will not say that")
	say("one", "1 token")
	say("two", "one one two")

	page.Choose("#try-version", "1")
	page.Visit("#/tasks")
	page.Back()
	page.AwaitText(answer, "one one two")

	page.Click(".segments [data-value=form]")
	page.AwaitText("form .doc", "Repeats the words")
	page.Visit("#/models/parrot")
	page.AwaitText(`[data-row="key "]`, "No key66")
	page.AwaitText(".tokens", "First token, p50")
	page.AwaitText(`[data-row="Input messages"] [data-label=Type]`, "list of")
}
