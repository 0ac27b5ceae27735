package monitor

import "github.com/jetinfer/jetinfer/shared/mesh/status"

// tokenLoad is nil for a model that has never had a token.
func (r recent) tokenLoad(ever status.Tokens) *status.TokenLoad {
	if len(ever.ByKey) == 0 && ever.First.Count == 0 {
		return nil
	}
	// Streams are few and long, so a window often has none. All so far then stand in.
	used, first, gap := r.Tokens.Total(), r.Tokens.First, r.Tokens.Gap
	if first.Count <= 0 {
		first = ever.First
	}
	if gap.Count <= 0 {
		gap = ever.Gap
	}
	return &status.TokenLoad{
		InputRate: round(r.perSecond(used.InputTokens)), OutputRate: round(r.perSecond(used.OutputTokens)),
		FirstTokenP50MS: round(1000 * first.Quantile(status.Seconds, 0.5)), FirstTokenP99MS: round(1000 * first.Quantile(status.Seconds, 0.99)),
		StreamRate: round(ratio(1, gap.Mean())), Keys: ever.Keys(),
	}
}
