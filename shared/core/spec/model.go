package spec

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

const maxNameLength = 100

// A dot must stand between other characters, since names are used in subjects and paths.
var namePattern = regexp.MustCompile(`^[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*$`)

// CheckName says why name cannot be a model's.
func CheckName(name string) error {
	if len(name) > maxNameLength || !namePattern.MatchString(name) {
		return fmt.Errorf("%q cannot be a model's name: use up to %d letters, digits, '-' and '_', with single dots between them",
			name, maxNameLength)
	}
	return nil
}

// Model is everything that is served under one name.
type Model struct {
	Name string `json:"name"`
	// Versions has at least one entry, in rising order. All have the same Service.
	Versions []*Version `json:"versions"`
	// Traffic weighs the versions that calls without a version go to. Empty means the highest.
	Traffic map[int]int `json:"traffic,omitempty"`
	Scale   Scale       `json:"scale,omitzero"`
	// Shadow is set only together with Traffic.
	Shadow Shadow `json:"shadow,omitzero"`
}

// Scale bounds the replicas that agents keep for a model. The zero value leaves that to the operator.
type Scale struct {
	Min int `json:"min"`
	Max int `json:"max"`
}

// Scaled reports whether agents start and stop the model's replicas.
func (m *Model) Scaled() bool { return m.Scale.Max > 0 }

// ScalesToZero reports whether agents stop all of them when there is no work.
func (m *Model) ScalesToZero() bool { return m.Scaled() && m.Scale.Min == 0 }

// Latest returns the highest version.
func (m *Model) Latest() *Version { return m.Versions[len(m.Versions)-1] }

// Service is the service that hosts the model.
func (m *Model) Service() Service { return m.Latest().Service }

// Version returns the version with the given number, or a NotFound error.
func (m *Model) Version(number int) (*Version, error) {
	for _, v := range m.Versions {
		if v.Number == number {
			return v, nil
		}
	}
	return nil, infer.Errorf(infer.NotFound, "model %q has no version %d; it has %s",
		m.Name, number, strings.Join(m.VersionNames(), ", "))
}

// VersionNames lists the version numbers as text.
func (m *Model) VersionNames() []string {
	names := make([]string, len(m.Versions))
	for i, v := range m.Versions {
		names[i] = strconv.Itoa(v.Number)
	}
	return names
}

// Defaults returns the versions that a call without a version may go to.
func (m *Model) Defaults() []*Version {
	if len(m.Traffic) == 0 {
		return m.Versions[len(m.Versions)-1:]
	}
	var versions []*Version
	for _, v := range m.Versions {
		if m.Traffic[v.Number] > 0 {
			versions = append(versions, v)
		}
	}
	return versions
}

// Addressed returns the versions that a call with the given number may go to, which for 0 are the Defaults.
func (m *Model) Addressed(number int) ([]*Version, error) {
	if number == 0 {
		return m.Defaults(), nil
	}
	v, err := m.Version(number)
	return []*Version{v}, err
}

// Pick returns the version with the given number, and for 0 draws one by Traffic.
func (m *Model) Pick(number int) (*Version, error) {
	if number != 0 {
		return m.Version(number)
	}
	return m.Draw(rand.IntN), nil
}

// Draw returns a version by Traffic. random gives a number below its argument.
func (m *Model) Draw(random func(n int) int) *Version {
	picked, total := m.Latest(), 0
	for _, v := range m.Versions {
		weight := m.Traffic[v.Number]
		total += weight
		if weight > 0 && random(total) < weight {
			picked = v
		}
	}
	return picked
}

// Equal reports whether two states of a model are the same. Either may be nil.
func (m *Model) Equal(other *Model) bool {
	if m == nil || other == nil {
		return m == other
	}
	return m.Scale == other.Scale && m.Shadow == other.Shadow && maps.Equal(m.Traffic, other.Traffic) &&
		slices.EqualFunc(m.Versions, other.Versions, func(a, b *Version) bool { return a.Revision == b.Revision })
}

// ModelSteps returns the steps that call a model, which leaves out the combines. Only an ensemble has any.
func (v *Version) ModelSteps() []Step {
	if v.Ensemble == nil {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(v.Ensemble.Steps), func(step Step) bool { return step.Model == "" })
}

// Calls reports whether any version is an ensemble with the named model as a step.
func (m *Model) Calls(name string) bool {
	return slices.ContainsFunc(m.Versions, func(v *Version) bool {
		return v.Ensemble != nil && slices.ContainsFunc(v.Ensemble.Steps, func(step Step) bool { return step.Model == name })
	})
}

// KeepsOrder reports whether the order of a caller's requests matters to any version.
func (m *Model) KeepsOrder() bool {
	return slices.ContainsFunc(m.Versions, func(v *Version) bool { return v.Ordered || v.Sequence != nil })
}
