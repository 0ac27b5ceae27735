//go:build browser

package dashboard

import (
	"testing"

	"github.com/chromedp/chromedp/kb"
	"github.com/stretchr/testify/assert"

	"github.com/jetinfer/jetinfer/tests/internal/browser"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

func (d dashboard) boundsAChat(t *testing.T) {
	d.Push(mesh.Folder(t, map[string]string{"talker/model.py": `import time
from collections.abc import Iterator
from typing import TypedDict


class Message(TypedDict):
    role: str
    content: str


class Model:
    def predict(self, messages: list[Message]) -> Iterator[str]:
        while messages[-1]["content"] == "forever":
            time.sleep(0.01)
            yield "and on " * 10_000
        yield f"{len(messages)} from {messages[0]['content']}"
`}))
	page := d.open(t, "try/talker")
	page.Paste("#chat-message", "forever")
	page.Press(kb.Enter)
	page.AwaitText(".turn .aside", "Stopped at 250,000 characters")
	assert.Len(t, page.Text(".turn:last-child .said"), 250_000)
	mesh.Until(t, "the model has stopped", func() bool { return d.Queues("talker").Running == 0 })

	page.Click("#chat-clear")
	browser.Eval[bool](page, `(async () => {
		for (let i = 1; i <= 101; i++) {
			const box = Object.assign(document.querySelector('#chat-message'), {value: 'q' + i});
			box.dispatchEvent(new Event('input'));
			box.form.requestSubmit();
			do await new Promise((resolve) => setTimeout(resolve, 5));
			while (document.querySelector('#chat-stop'));
		}
		return true;
	})()`)
	page.AwaitText(".turn:last-child", "199 from q2")
	assert.Len(t, page.Texts(".turn"), 200)
	page.AwaitText(".chat .answer-note", "The first 2 messages")
}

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
