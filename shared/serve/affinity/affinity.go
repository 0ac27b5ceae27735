// Package affinity names the turns of a conversation, so that each can go to the replica that ran the one before.
// An engine keeps the state of the prompts that it has read, and every turn repeats the whole conversation so far.
//
// A turn's key is a hash of all its messages. The next turn has those same messages before the model's last
// answer, and so knows that key without any state in between. A replica remembers the keys of the turns that it has run.
// So a first turn is free to go wherever there is least load, and conversations that share a system prompt,
// or examples, are not drawn to one replica. One that has moved is followed to its new place, by every caller alike.
package affinity

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"hash"
	"io"
	"maps"
	"strings"

	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// header is the entry of a request's Headers that takes its key to the replica.
const header = "Jetinfer-Affinity"

const (
	keySize = 12
	// messageDepth reaches the members of the parts of a message's content. What lies deeper is hashed as it is written.
	messageDepth = 3
)

// Mark gives a request the key of its turn, if it is one, and takes away a key that it has inherited from another.
// It returns the key of the turn before, which is empty for a first turn. It replaces the request's headers, and leaves the old map as it is.
func Mark(v *spec.Version, request *infer.Request) (previous string) {
	var key string
	if len(v.Yields) > 0 && !v.RunsOnce() && v.Runtime != spec.RuntimeEnsemble {
		key, previous = derive(v, request.Inputs)
	}
	if key == request.Headers[header] {
		return previous
	}
	headers := make(map[string]string, len(request.Headers)+1)
	maps.Copy(headers, request.Headers)
	if key == "" {
		delete(headers, header)
	} else {
		headers[header] = key
	}
	request.Headers = headers
	return previous
}

// Key is what Mark has given a request, and is empty for one that is no turn. It is safe as a token of a subject.
func Key(request *infer.Request) string {
	key := request.Headers[header]
	if len(key) != 2*keySize || strings.Trim(key, "0123456789abcdef") != "" {
		return ""
	}
	return key
}

func derive(v *spec.Version, inputs []tensor.Tensor) (key, previous string) {
	messages, body := gjson.Parse(onlyRow(inputs, spec.EngineMessages)), gjson.Parse(onlyRow(inputs, spec.EngineBody))
	var system, cacheKey gjson.Result
	body.ForEach(func(name, value gjson.Result) bool {
		switch name.Str {
		case "messages":
			messages = value
		case "input":
			if strings.HasSuffix(onlyRow(inputs, spec.EngineRoute), "responses") {
				messages = value
			}
		case "system", "instructions":
			system = value
		case "prompt_cache_key":
			cacheKey = value
		}
		return true
	})
	if cacheKey.Str == "" && !messages.IsArray() && messages.Str == "" {
		return "", ""
	}
	digest := sha256.New()
	_, _ = fmt.Fprintln(digest, v.Number)
	if cacheKey.Str != "" {
		_, _ = io.WriteString(digest, "key "+cacheKey.Str)
		return sum(digest), sum(digest)
	}
	absorb(digest, system, messageDepth)
	answering := true // An answer that opens the conversation follows no turn.
	messages.ForEach(func(_, message gjson.Result) bool {
		answers := isAnswer(message)
		if answers && !answering {
			previous = sum(digest)
		}
		answering = answers
		absorb(digest, message, messageDepth)
		return true
	})
	return sum(digest), previous
}

// onlyRow is empty unless the input is there and holds one call.
func onlyRow(inputs []tensor.Tensor, name string) string {
	input, found := tensor.Find(inputs, name)
	if !found || input.Datatype != tensor.Bytes || input.Shape.Elements() != 1 {
		return ""
	}
	return string(tensor.ReadCell(input.Elements()[0]).Data)
}

// isAnswer reports whether the model wrote a message. In the Responses API, one answer may be several items, some without a role.
func isAnswer(message gjson.Result) bool {
	if !message.IsObject() {
		return false
	}
	if role := message.Get("role"); role.Exists() {
		return role.Str == "assistant"
	}
	kind := message.Get("type").Str
	return kind == "reasoning" || strings.HasSuffix(kind, "_call")
}

// absorb hashes what a value says, and not its form. From one turn to the next, clients
// move the marks for a provider's cache, and rewrite a plain text as a list of parts or as a message.
func absorb(digest hash.Hash, value gjson.Result, depth int) {
	if value.Type != gjson.JSON || depth == 0 {
		_, _ = io.WriteString(digest, value.Raw)
		return
	}
	value.ForEach(func(name, member gjson.Result) bool {
		if name.Str != "role" && name.Str != "type" && name.Str != "cache_control" {
			absorb(digest, member, depth-1)
		}
		return true
	})
}

func sum(digest hash.Hash) string { return hex.EncodeToString(digest.Sum(nil)[:keySize]) }
