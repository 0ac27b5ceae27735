// A conversation with a chat model, through the route that chat clients use.

import { chatStream } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { count, duration, plural } from '../lib/format.js';
import { empty, failure } from '../parts/widgets.js';

/** Older turns are dropped, a question with its answer. */
const MOST_TURNS = 200;
/** An answer is stopped at this many characters, with those of its reasoning. */
const MOST_CHARACTERS = 250_000;

/** A conversation goes on with whichever version it was last drawn for. A model that keeps no history gets only the last message. */
export function chatBox(draw) {
  let [name, chat, version] = [];
  /** Each has a role and content. An answer may also have reasoning, a summary and an error. */
  let turns = [];
  let dropped = 0;
  let system = '';
  let draft = '';
  let running = null;
  let frame = 0;

  function messages() {
    // A question whose answer failed is left out with it, since many templates want the roles to alternate.
    const kept = turns.filter((turn, index) => (turn.role === 'user' ? turns[index + 1]?.content !== '' : turn.content));
    const history = (chat === 'messages' ? kept : kept.slice(-1)).map(({ role, content }) => ({ role, content }));
    return system.trim() ? [{ role: 'system', content: system }, ...history] : history;
  }

  // Follows the answer, unless the reader has scrolled up.
  function redraw() {
    const log = document.getElementById('chat-log');
    const following = log && log.scrollHeight - log.scrollTop - log.clientHeight < 48;
    draw();
    if (following) log.scrollTop = log.scrollHeight;
  }

  async function send(event) {
    event.preventDefault();
    if (running || !draft.trim()) return;
    if (turns.length >= MOST_TURNS) dropped += turns.splice(0, 2).length;
    turns.push({ role: 'user', content: draft });
    const body = JSON.stringify({ model: name, messages: messages(), stream: true, stream_options: { include_usage: true } });
    const answer = { role: 'assistant', content: '', reasoning: '' };
    turns.push(answer);
    [draft, running] = ['', new AbortController()];
    const mine = running;
    const { signal } = mine;
    redraw();
    try {
      answer.summary = await receive(answer, chatStream('v1/chat/completions', { version }, { body, signal }));
    } catch (error) {
      Object.assign(answer, signal.aborted ? { summary: 'Stopped' } : { error });
    }
    mine.abort(); // It ends the request of an answer that was cut.
    running = null;
    redraw();
  }

  async function receive(answer, chunks) {
    const began = performance.now();
    let [first, tokens, reason] = [0, 0, ''];
    for await (const { choices, usage } of chunks) {
      const { delta, finish_reason: finish } = choices?.[0] ?? {};
      const [said, thought] = [delta?.content ?? '', delta?.reasoning_content ?? delta?.reasoning ?? ''];
      const room = MOST_CHARACTERS - answer.content.length - answer.reasoning.length;
      answer.reasoning += thought.slice(0, room);
      answer.content += said.slice(0, Math.max(room - thought.length, 0));
      if (said.length + thought.length > room) return `Stopped at ${MOST_CHARACTERS.toLocaleString('en')} characters, the most that this page keeps`;
      if (answer.content || answer.reasoning) first ||= performance.now();
      [tokens, reason] = [usage?.completion_tokens ?? tokens, finish ?? reason];
      cancelAnimationFrame(frame);
      frame = requestAnimationFrame(redraw);
    }
    const writing = performance.now() - first;
    return [
      first && `first token after ${duration(first - began)}`, tokens && plural(tokens, 'token'),
      first && tokens > 1 && writing > 10 && `${count((1000 * (tokens - 1)) / writing)} a second`, reason === 'length' && 'cut at the limit',
    ].filter(Boolean).join(' · ') || 'No text';
  }

  function clear() {
    running?.abort();
    [turns, dropped] = [[], 0];
    draw();
  }

  const turn = ({ role, content, reasoning, summary, error }) => h('li.turn', { 'data-role': role },
    reasoning ? h('details', h('summary', 'Reasoning'), h('p.doc.muted', reasoning)) : null,
    content ? h('p.doc.said', content) : !summary && !error && h('p.muted', 'Waiting for the answer…'),
    error && failure('The answer failed', error),
    summary && h('p.aside', summary));

  function onkeydown(event) {
    if (event.key === 'Enter' && !event.shiftKey && !event.isComposing) send(event);
  }

  // Send and Stop each keep their place, so a second click on one does not reach the other.
  function render(model, chosenVersion) {
    [name, chat, version] = [model.name, model.chat, chosenVersion];
    return h('form.card.chat', { key: name, onsubmit: send },
      h('div.card-head', h('h2', 'Chat'), turns.length > 0 && h('button.button.small.push', { id: 'chat-clear', type: 'button', onclick: clear }, 'New chat')),
      dropped > 0 && h('p.answer-note', `The first ${plural(dropped, 'message')} of this chat are no longer kept or sent.`),
      turns.length > 0
        ? h('ol.turns', { id: 'chat-log', role: 'log', tabindex: 0 }, turns.map(turn))
        : empty('No messages yet', chat === 'messages' ? 'The conversation stays in this page.' : 'This model takes one prompt, so it sees only your last message.'),
      h('div.card-body',
        chat === 'messages' && h('details.field', h('summary', 'System prompt'),
          h('textarea', { id: 'chat-system', rows: 2, value: system, 'aria-label': 'System prompt', oninput: (event) => { system = event.target.value; draw(); } })),
        h('textarea', {
          id: 'chat-message', rows: 2, value: draft, 'aria-label': 'Message', placeholder: 'Enter sends, and Shift+Enter begins a new line',
          onkeydown, oninput: (event) => { draft = event.target.value; draw(); },
        }),
        h('div.actions',
          h('button.button.primary', { id: 'chat-send', 'aria-disabled': running && 'true' }, 'Send'),
          running && h('button.button.push', { id: 'chat-stop', type: 'button', onclick: () => running?.abort() }, 'Stop'))));
  }

  return { render, stop: () => running?.abort() };
}
