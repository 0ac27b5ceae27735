package openai

import (
	"bytes"
	"math"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const doneEvent = "data: " + StreamDone + "\n\n"

// Relay makes an answer of a model's responses as they come: server-sent events if the request streams, and otherwise one body.
type Relay interface {
	// Add takes the next response, and adds its events to buf. done means that no more responses are wanted.
	Add(buf []byte, response infer.Reply) (_ []byte, done bool, err error)
	// End adds the last events, or the whole body. last is the report of the stream's end, if it has one.
	End(buf []byte, last *infer.Report) ([]byte, error)
	// Held is about how many bytes the relay keeps until End.
	Held() int
}

// Relay comes after Call, and is for a route that streams.
func (r *Request) Relay() Relay {
	switch {
	case !r.engine:
		return newCompletion(r, r.streams)
	case r.streams:
		return passing{r}
	default:
		return &gathering{gatherer: NewGatherer(r.route), smallest: math.MaxInt}
	}
}

func engineData(reply infer.Reply) ([]byte, error) {
	data := EngineAnswer(reply.Outputs)
	if len(data) == 0 {
		return nil, infer.Errorf(infer.ModelFailed, "the engine's reply holds no answer")
	}
	return data, nil
}

// passing hands an engine's events on as they are.
type passing struct{ *Request }

func (p passing) chunked() bool { return p.route == Chat || p.route == Completions }

func (p passing) Add(buf []byte, response infer.Reply) (_ []byte, done bool, err error) {
	data, err := engineData(response)
	var event EngineEvent
	// Most chunks need not be parsed.
	if err == nil && (!p.chunked() || !p.wantsUsage && bytes.Contains(data, []byte(`"usage"`))) {
		event, err = ReadEvent(p.route, data)
	}
	if err != nil || event.UsageOnly { // A client that has not asked for that chunk expects a choice in each.
		return buf, false, err
	}
	return appendEvent(buf, event.Name, data), false, nil
}

func (p passing) End(buf []byte, _ *infer.Report) ([]byte, error) {
	if p.chunked() {
		buf = append(buf, doneEvent...)
	}
	return buf, nil
}

func (passing) Held() int { return 0 }

func appendEvent(buf []byte, name string, data []byte) []byte {
	if name != "" {
		buf = append(append(append(buf, "event: "...), name...), '\n')
	}
	return append(append(append(buf, "data: "...), data...), "\n\n"...)
}

// gathering makes one answer of an engine's events.
type gathering struct {
	gatherer *Gatherer
	// Events repeat their id and model, which are kept once. The smallest event is about that much.
	held, smallest int
}

func (g *gathering) Add(buf []byte, response infer.Reply) (_ []byte, done bool, err error) {
	const token = 8
	data, err := engineData(response)
	if err != nil {
		return buf, false, err
	}
	g.smallest = min(g.smallest, len(data))
	g.held += len(data) - g.smallest + token
	return buf, false, g.gatherer.Add(data)
}

func (g *gathering) End(buf []byte, _ *infer.Report) ([]byte, error) {
	answer, err := g.gatherer.Answer()
	return append(buf, answer...), err
}

func (g *gathering) Held() int { return g.held }
