package spec

import (
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// A model counts tokens in integer outputs with these names. As outputs they have a value for each row, and so
// stay with their request when batches are merged or split, and every runtime can give them.
const (
	InputTokenCount  = "input_token_count"
	OutputTokenCount = "output_token_count"
)

// maxTokenCount keeps a sum of counts from overflowing, whatever a model gives.
const maxTokenCount = 1 << 31

// CountsTokens reports whether Usage reads this output. An ensemble's outputs never count, since its steps' do.
func (v *Version) CountsTokens(output string) bool {
	if v.Op == "tokenize" {
		return output == "attention_mask" // It has a 1 for each token.
	}
	return v.Ensemble == nil && (output == InputTokenCount || output == OutputTokenCount)
}

// Usage adds up the tokens that the version's outputs count.
func (v *Version) Usage(outputs []tensor.Tensor) (usage infer.Usage) {
	for _, output := range outputs {
		if !v.CountsTokens(output.Name) || !output.Datatype.IsInteger() {
			continue
		}
		sum := &usage.InputTokens
		if output.Name == OutputTokenCount {
			sum = &usage.OutputTokens
		}
		for _, count := range output.Float64s() {
			*sum += int64(min(max(count, 0), maxTokenCount))
		}
	}
	return usage
}
