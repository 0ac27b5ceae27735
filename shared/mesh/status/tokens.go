package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const (
	// maxTokenKeys bounds the keys that one process tells apart for one version, which keeps a report within a message.
	maxTokenKeys = 256
	// OtherKeys stands for the keys beyond that. No key has this name.
	OtherKeys = "(other)"
)

// Tokens is the part of a Tally that concerns language models. Replicas count it, so it covers every API, tasks and steps.
type Tokens struct {
	// ByKey has the counts under the name of each caller's key, which is empty where there is none.
	ByKey map[string]infer.Usage `json:"by_key,omitempty"`
	// First is the time from a stream being queued to its first response, and Gap each stream's mean time between its tokens.
	First Histogram `json:"first,omitzero"`
	Gap   Histogram `json:"gap,omitzero"`
}

func (t *Tokens) count(key string, usage infer.Usage) {
	if t.ByKey == nil {
		t.ByKey = map[string]infer.Usage{}
	}
	t.ByKey[key] = t.ByKey[key].Plus(usage)
}

func (t *Tokens) add(other Tokens, sign int64) {
	for key, usage := range other.ByKey {
		t.count(key, infer.Usage{InputTokens: sign * usage.InputTokens, OutputTokens: sign * usage.OutputTokens})
	}
	t.First.add(other.First, sign)
	t.Gap.add(other.Gap, sign)
}

// Total adds up all keys.
func (t Tokens) Total() (total infer.Usage) {
	for _, usage := range t.ByKey {
		total = total.Plus(usage)
	}
	return total
}

// Keys lists the counts, with the most tokens first.
func (t Tokens) Keys() []KeyTokens {
	keys := make([]KeyTokens, 0, len(t.ByKey))
	for key, usage := range t.ByKey {
		keys = append(keys, KeyTokens{Key: key, Input: usage.InputTokens, Output: usage.OutputTokens})
	}
	slices.SortFunc(keys, func(a, b KeyTokens) int {
		return cmp.Or(cmp.Compare(b.Input+b.Output, a.Input+a.Output), cmp.Compare(a.Key, b.Key))
	})
	return keys
}

func (t Tokens) plausible() bool {
	for _, usage := range t.ByKey {
		if !tallied(float64(usage.InputTokens), float64(usage.OutputTokens)) {
			return false
		}
	}
	return len(t.ByKey) <= maxTokenKeys+1
}

// Used counts tokens for the holder of a key.
func (m *Meter) Used(version int, key string, usage infer.Usage) {
	m.count(version, func(t *Tally) {
		if _, known := t.Tokens.ByKey[key]; !known && len(t.Tokens.ByKey) >= maxTokenKeys {
			key = OtherKeys
		}
		t.Tokens.count(key, usage)
	})
}

// FirstToken counts how long a stream waited for its first response.
func (m *Meter) FirstToken(version int, wait time.Duration) {
	m.count(version, func(t *Tally) { t.Tokens.First.observe(Seconds, max(wait, 0).Seconds()) })
}

// TokenGap counts a stream's mean time from one token to the next.
func (m *Meter) TokenGap(version int, gap time.Duration) {
	m.count(version, func(t *Tally) { t.Tokens.Gap.observe(Seconds, gap.Seconds()) })
}

// TokenLoad is how a model that reads or writes tokens fares. Its JSON form is public.
type TokenLoad struct {
	// InputRate and OutputRate are the tokens of all requests in a second, lately.
	InputRate  float64 `json:"input_rate"`
	OutputRate float64 `json:"output_rate"`
	// These are of recent streams, or else of all so far. StreamRate is the tokens that one of them got in a second.
	FirstTokenP50MS float64 `json:"first_token_p50_ms"`
	FirstTokenP99MS float64 `json:"first_token_p99_ms"`
	StreamRate      float64 `json:"stream_rate"`
	// Keys has the counts so far.
	Keys []KeyTokens `json:"keys"`
}

// KeyTokens is what the holder of one key has used of a model.
type KeyTokens struct {
	Key    string `json:"key"`
	Input  int64  `json:"input"`
	Output int64  `json:"output"`
}
