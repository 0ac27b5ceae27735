package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"
)

type object = map[string]any

var switchPattern = regexp.MustCompile(`\b(tokens|pace|die-after|hang-after|cut-after|fail-after|status|only-pid|say)=(\w+)`)

// exchange is one request and its answer.
type exchange struct {
	Model         string
	Stream        bool
	StreamOptions struct {
		IncludeUsage bool `json:"include_usage"`
	} `json:"stream_options"`
	MaxTokens     int `json:"max_tokens"`
	Prompt, Input any
	Messages      []struct{ Content any }
	Documents     []string
	Tools         []struct{ Function struct{ Name string } }

	w        http.ResponseWriter
	r        *http.Request
	switches map[string]string
	tokens   []string
	pace     time.Duration
	finish   string
}

func (s *server) serve(w http.ResponseWriter, r *http.Request) {
	load := s.count(1)
	defer s.count(-1)
	body, _ := io.ReadAll(r.Body) // What is cut short is no JSON.
	x := &exchange{w: w, r: r, switches: map[string]string{}, finish: "stop"}
	for _, match := range switchPattern.FindAllSubmatch(body, -1) {
		x.switches[string(match[1])] = string(match[2])
	}
	x.pace, _ = time.ParseDuration(cmp.Or(x.switches["pace"], s.pace.String()))
	count, _ := strconv.Atoi(cmp.Or(x.switches["tokens"], strconv.Itoa(s.tokens)))
	x.tokens = []string{fmt.Sprint("pid=", os.Getpid())}
	for i := 1; i < count; i++ {
		x.tokens = append(x.tokens, fmt.Sprint(" ", i))
	}
	if said := map[string]string{"body": string(body), "load": load}[x.switches["say"]]; said != "" {
		x.tokens = []string{said}
	}
	answer := map[string]func(){
		"chat/completions": x.chat, "completions": x.complete, "responses": x.respond, "messages": x.message, "embeddings": x.embed, "rerank": x.rerank,
	}[r.PathValue("route")]
	switch err := json.Unmarshal(body, x); {
	case err != nil:
		x.refuse(http.StatusBadRequest, err.Error())
	case answer == nil || x.Model != s.name:
		x.refuse(http.StatusNotFound, "no such route or model")
	case x.fault("status") > 0:
		x.refuse(x.fault("status"), "refused; as asked")
	default:
		if x.MaxTokens > 0 && x.MaxTokens < len(x.tokens) {
			x.tokens, x.finish = x.tokens[:x.MaxTokens], "length"
		}
		answer()
	}
}

// fault returns a switch's number, or -1 if it does not hold.
func (x *exchange) fault(name string) int {
	number, err := strconv.Atoi(x.switches[name])
	if only := x.switches["only-pid"]; err != nil || only != "" && only != strconv.Itoa(os.Getpid()) {
		return -1
	}
	return number
}

func failure(status int, message string) object {
	return object{"error": object{"message": message, "type": "standin_error", "code": status}}
}

func (x *exchange) refuse(status int, message string) {
	x.w.Header().Set("Content-Type", "application/json")
	x.w.WriteHeader(status)
	_ = json.NewEncoder(x.w).Encode(failure(status, message))
}

// whole answers a request that does not stream.
func (x *exchange) whole(answer object) {
	if !x.Stream {
		answer["model"] = x.Model
		x.w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(x.w).Encode(answer)
	}
}

// event sends an object or a text to a request that streams.
func (x *exchange) event(data any) {
	if !x.Stream {
		return
	}
	x.w.Header().Set("Content-Type", "text/event-stream")
	if fields, ok := data.(object); ok {
		if fields["type"] != nil {
			fmt.Fprintf(x.w, "event: %s\n", fields["type"])
		}
		data, _ = json.Marshal(fields)
	}
	fmt.Fprintf(x.w, "data: %s\n\n", data)
	_ = http.NewResponseController(x.w).Flush()
}

// generate sends an event for each token, and reports whether the answer is to be completed.
func (x *exchange) generate(event func(token string) object) bool {
	die, hang, cut, fail := x.fault("die-after"), x.fault("hang-after"), x.fault("cut-after"), x.fault("fail-after")
	for i, token := range x.tokens {
		switch i {
		case die:
			_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
			select {}
		case hang:
			<-x.r.Context().Done()
		case cut:
			return false
		case fail:
			x.event(failure(http.StatusInternalServerError, "failed as asked"))
			x.event("[DONE]")
			return false
		}
		if x.pace > 0 {
			select {
			case <-time.After(x.pace):
			case <-x.r.Context().Done():
			}
		}
		if x.r.Context().Err() != nil {
			return false
		}
		x.event(event(token))
	}
	return true
}

func (x *exchange) text() string { return strings.Join(x.tokens, "") }

func (x *exchange) usage(in, out string) object {
	words := 0
	for _, text := range []any{x.Prompt, x.Input} {
		if text != nil {
			words += len(strings.Fields(fmt.Sprint(text)))
		}
	}
	for _, message := range x.Messages {
		words += len(strings.Fields(fmt.Sprint(message.Content)))
	}
	return object{in: words, out: len(x.tokens), "total_tokens": words + len(x.tokens)}
}

func (x *exchange) chunk(kind string, choices ...object) object {
	for i, choice := range choices {
		choice["index"] = i
	}
	return object{"id": "standin-1", "object": kind, "created": 1, "model": x.Model, "choices": append([]object{}, choices...)}
}

// end completes an answer of chunks, or sends it whole.
func (x *exchange) end(kind string, last object, whole object) {
	x.event(x.chunk(kind, last))
	counts := x.chunk(kind)
	counts["usage"] = x.usage("prompt_tokens", "completion_tokens")
	if x.StreamOptions.IncludeUsage {
		x.event(counts)
	}
	x.event("[DONE]")
	whole["usage"] = counts["usage"]
	x.whole(whole)
}

func (x *exchange) chat() {
	const kind = "chat.completion.chunk"
	delta, message := func(token string) object { return object{"content": token} }, object{"role": "assistant", "content": x.text()}
	x.event(x.chunk(kind, object{"delta": object{"role": "assistant", "content": nil}}))
	if len(x.Tools) > 0 {
		x.tokens, x.finish = []string{`{"pid":`, strconv.Itoa(os.Getpid()), "}"}, "tool_calls"
		name := x.Tools[0].Function.Name
		x.event(x.chunk(kind, object{"delta": object{"tool_calls": []object{{"index": 0, "id": "call_1", "type": "function", "function": object{"name": name}}}}}))
		delta = func(token string) object {
			return object{"tool_calls": []object{{"index": 0, "function": object{"arguments": token}}}}
		}
		message["content"], message["tool_calls"] = nil, []object{{"id": "call_1", "type": "function", "function": object{"name": name, "arguments": x.text()}}}
	}
	if x.generate(func(token string) object { return x.chunk(kind, object{"delta": delta(token)}) }) {
		x.end(kind, object{"delta": object{}, "finish_reason": x.finish}, x.chunk("chat.completion", object{"message": message, "finish_reason": x.finish}))
	}
}

func (x *exchange) complete() {
	const kind = "text_completion"
	if x.generate(func(token string) object { return x.chunk(kind, object{"text": token}) }) {
		x.end(kind, object{"text": "", "finish_reason": x.finish}, x.chunk(kind, object{"text": x.text(), "finish_reason": x.finish}))
	}
}

func (x *exchange) respond() {
	response := object{"id": "resp_1", "object": "response", "created_at": 1, "model": x.Model, "status": "in_progress", "output": []object{}}
	x.event(object{"type": "response.created", "response": response})
	if x.generate(func(token string) object {
		return object{"type": "response.output_text.delta", "item_id": "msg_1", "output_index": 0, "content_index": 0, "delta": token}
	}) {
		content := []object{{"type": "output_text", "text": x.text(), "annotations": []object{}}}
		response["output"] = []object{{"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}}
		response["status"], response["usage"] = "completed", x.usage("input_tokens", "output_tokens")
		x.event(object{"type": "response.completed", "response": response})
		x.whole(response)
	}
}

func (x *exchange) message() {
	usage := x.usage("input_tokens", "output_tokens")
	message := object{"id": "msg_1", "type": "message", "role": "assistant", "model": x.Model, "content": []object{}, "usage": object{"input_tokens": usage["input_tokens"]}}
	x.event(object{"type": "message_start", "message": message})
	x.event(object{"type": "content_block_start", "index": 0, "content_block": object{"type": "text", "text": ""}})
	if x.generate(func(token string) object {
		return object{"type": "content_block_delta", "index": 0, "delta": object{"type": "text_delta", "text": token}}
	}) {
		x.event(object{"type": "content_block_stop", "index": 0})
		x.event(object{"type": "message_delta", "delta": object{"stop_reason": "end_turn"}, "usage": object{"output_tokens": len(x.tokens)}})
		x.event(object{"type": "message_stop"})
		delete(usage, "total_tokens")
		message["content"], message["stop_reason"], message["usage"] = []object{{"type": "text", "text": x.text()}}, "end_turn", usage
		x.whole(message)
	}
}

// embed gives each input its length and its position.
func (x *exchange) embed() {
	inputs, ok := x.Input.([]any)
	if !ok {
		inputs = []any{x.Input}
	}
	var data []object
	for i, input := range inputs {
		data = append(data, object{"object": "embedding", "index": i, "embedding": []int{len(fmt.Sprint(input)), i}})
	}
	x.tokens = nil
	x.whole(object{"object": "list", "data": data, "usage": x.usage("prompt_tokens", "completion_tokens")})
}

// rerank scores a document by its length.
func (x *exchange) rerank() {
	var results []object
	for i, document := range x.Documents {
		results = append(results, object{"index": i, "relevance_score": len(document)})
	}
	slices.SortStableFunc(results, func(a, b object) int { return b["relevance_score"].(int) - a["relevance_score"].(int) })
	x.whole(object{"results": results, "usage": object{"total_tokens": len(x.Documents)}})
}
