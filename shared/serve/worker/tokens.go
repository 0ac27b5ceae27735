package worker

import (
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/openai"
)

// tokenAccount is what has been counted of one job's tokens.
type tokenAccount struct {
	// first and last are when a stream gave its first response and its latest.
	first, last time.Time
	// written is the output tokens so far, of which ahead have been counted before the model has reported them.
	written, ahead int64
	// read is set once an engine has reported the tokens of the prompt.
	read bool
}

// measureTokens counts a reply's tokens for the mesh's metrics. own is what the version has counted in it, without the models that it called.
func (j *job) measureTokens(reply infer.Reply, own infer.Usage) {
	if !j.counts && !j.Stream || j.ended.Load() {
		return
	}
	v, account, gauges := j.target.Version, &j.tokens, j.slot.worker.Gauges
	if j.Stream && !reply.Final {
		account.last = time.Now()
		if account.first.IsZero() {
			account.first = account.last
			if j.counts || openai.ChatInput(v) != "" {
				gauges.FirstToken(v.Number, account.first.Sub(j.queued))
			}
		}
	}
	if j.Stream && v.Runtime == spec.RuntimeEngine {
		own = j.engineTokens(reply, own)
	}
	if own != (infer.Usage{}) {
		account.written += own.OutputTokens
		gauges.Used(v.Number, j.keyName(), own)
	}
	if took := account.last.Sub(account.first); reply.Final && reply.Err == nil && account.written > 1 && took > 0 {
		gauges.TokenGap(v.Number, took/time.Duration(account.written-1))
	}
}

// engineTokens is what to count for a reply in an engine's stream, which reports its usage at the end. Each piece of output is at least one token,
// and counts as one at once, so that the rate is steady. If the report never comes, the prompt is estimated. So leaving early makes nothing free.
func (j *job) engineTokens(reply infer.Reply, own infer.Usage) infer.Usage {
	account := &j.tokens
	settled := min(own.OutputTokens, account.ahead)
	own.OutputTokens, account.ahead = own.OutputTokens-settled, account.ahead-settled
	if own.OutputTokens+settled == 0 && hasOutput(reply.Outputs) {
		own.OutputTokens, account.ahead = 1, account.ahead+1
	}
	account.read = account.read || own.InputTokens > 0
	if reply.Final && !account.read && !account.first.IsZero() {
		own.InputTokens = openai.EstimatePrompt(j.Inputs)
	}
	return own
}

func hasOutput(outputs []tensor.Tensor) bool {
	text, found := tensor.Find(outputs, spec.EngineText)
	return found && text.Rows() == 1 && len(text.Cells()[0].Data) > 0 || openai.HasOutput(openai.EngineAnswer(outputs))
}

// keyName is the name of the caller's key. A NATS caller goes by the name in its inbox, which is any text.
func (j *job) keyName() string {
	const longest = 64
	if j.Headers[infer.HeaderShadow] != "" {
		return "(shadow)" // Its caller has not asked for that run.
	}
	name := strings.TrimPrefix(j.Headers[infer.HeaderOwner], "inbox ")
	return strings.ToValidUTF8(name[:min(len(name), longest)], "")
}
