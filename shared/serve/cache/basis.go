package cache

import (
	"math/rand/v2"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// basis is what must stay as it is for an answer to hold, besides the revision in its key.
type basis struct {
	// revisions were asked for by their version's number.
	revisions []string
	// models were called without one, so a new version or other weights may send the call elsewhere.
	models []*spec.Model
	// draws are the revisions that split traffic chose, in their order. Pins are not among them, since those are in the key.
	draws []infer.Source
}

// basisOf returns false for an answer that must not be kept: one that is fleeting, or not of the state in which it was asked for.
func basisOf(request *transport.Request, report *infer.Report, state State) (b basis, sound bool) {
	own := infer.Source{Model: request.Version.Model, Revision: request.Version.Revision}
	if report == nil || report.Sources.Fleeting || !slices.Contains(report.Sources.Models, own) {
		return b, false
	}
	for _, source := range report.Sources.Models {
		model, found := state.Model(source.Model)
		switch {
		case source == own:
		case !found || source.Revision != "" && !state.Has(source.Revision):
			return b, false
		case source.Revision == "":
			b.models = append(b.models, model)
		case !source.Drawn:
			b.revisions = append(b.revisions, source.Revision)
		case !slices.ContainsFunc(model.Defaults(), func(v *spec.Version) bool { return v.Revision == source.Revision }):
			return b, false
		default:
			b.models = append(b.models, model)
			if pins := request.Pins(); len(model.Defaults()) > 1 && (pins == "" || !pins.Allow(source.Revision)) {
				b.draws = append(b.draws, source)
			}
		}
	}
	slices.SortFunc(b.draws, func(x, y infer.Source) int { return strings.Compare(x.Revision, y.Revision) })
	return b, true
}

// holds reports whether no push has changed what the answer rests on.
func (b *basis) holds(state State) bool {
	for _, revision := range b.revisions {
		if !state.Has(revision) {
			return false
		}
	}
	for _, then := range b.models {
		if now, _ := state.Model(then.Name); now != then && !then.Equal(now) {
			return false
		}
	}
	return true
}

// dice draws each model's version once for one request, as its run would have. A popular request
// thus has an answer for each side of a split, and gets them in the proportion of the weights.
type dice struct {
	state State
	drawn map[string]string
}

// match is for a basis that holds in the dice's state.
func (d *dice) match(b *basis) bool {
	for _, source := range b.draws {
		if d.drawn == nil {
			d.drawn = map[string]string{}
		}
		if d.drawn[source.Model] == "" {
			model, _ := d.state.Model(source.Model)
			d.drawn[source.Model] = model.Draw(rand.IntN).Revision
		}
		if d.drawn[source.Model] != source.Revision {
			return false
		}
	}
	return true
}
