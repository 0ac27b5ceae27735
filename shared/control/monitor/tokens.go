package monitor

import "github.com/jetinfer/jetinfer/shared/mesh/status"

// tokenLoad is nil for a model that has never had a token.
func (r recent) tokenLoad(ever status.Tokens) *status.TokenLoad {
	if len(ever.ByKey) == 0 && ever.First.Count == 0 {
		return nil
	}
	used, first := r.Tokens.Total(), r.Tokens.First
	return &status.TokenLoad{
		InputRate: round(r.perSecond(used.InputTokens)), OutputRate: round(r.perSecond(used.OutputTokens)),
		FirstTokenP50MS: round(1000 * first.Quantile(status.Seconds, 0.5)), FirstTokenP99MS: round(1000 * first.Quantile(status.Seconds, 0.99)),
		StreamRate: round(ratio(1, r.Tokens.Gap.Mean())), Keys: ever.Keys(),
	}
}
