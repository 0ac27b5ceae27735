package modeldir

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// labelBytes bounds the labels of all versions of a model together. During a push
// its record holds them twice, and must still fit a message of 1 MiB.
const labelBytes byteSize = 400 << 10

// setLabels reads the labels that outputs declare.
func (b *Builder) setLabels() error {
	for i, output := range b.config.Outputs {
		if output.Labels == nil {
			continue
		}
		key := at("outputs", strconv.Itoa(i), "labels")
		fromTriton := b.doc.fromTriton("outputs")
		labels, err := b.readLabels(key, *output.Labels, fromTriton)
		if err != nil {
			return err
		}
		if err := b.draft.keepLabels(b.Version, output.Name, labels); err != nil && fromTriton {
			b.draft.ignore(fmt.Sprintf("the labels of %q (%v)", output.Name, err))
		} else if err != nil {
			return failf(key, "cannot be kept: %v; use op: classify, which has no such limit", err)
		}
	}
	return nil
}

func (b *Builder) readLabels(key []string, labels spec.Labels, verbatim bool) (list []string, err error) {
	if labels.File != "" {
		labels.File, err = b.Dir.require(key, labels.File)
		if err != nil {
			return nil, err
		}
	}
	read := labels.Read
	if verbatim {
		read = labels.ReadLines
	}
	list, err = read(b.Dir)
	if err != nil {
		return nil, &spec.FieldError{Path: key, Message: err.Error()}
	}
	return list, nil
}

// keepLabels gives an output its labels, unless the version has no room for them.
func (d *draft) keepLabels(v *spec.Version, output string, labels []string) error {
	if len(labels) == 0 {
		return nil
	}
	all := map[string][]string{output: labels}
	maps.Copy(all, v.Labels)
	stored, err := json.Marshal(all)
	if err != nil {
		return err
	}
	if room := int(labelBytes) / len(d.layout.versions); len(stored) > room {
		return fmt.Errorf("labels would take %d bytes, and each version of this model has room for %d", len(stored), room)
	}
	v.Labels = all
	return nil
}

// inheritLabels gives an ensemble's outputs that have no labels those of the steps they come from.
func (f *finisher) inheritLabels(d *draft, v *spec.Version, g *graph.Graph) {
	for _, output := range g.Outputs {
		if v.Labels[output.Info.Name] != nil {
			continue
		}
		if err := d.keepLabels(v, output.Info.Name, f.labelsOf(g, output.Source)); err != nil {
			d.ignore(fmt.Sprintf("the labels of %q (%v)", output.Info.Name, err))
		}
	}
}

// labelsOf returns the labels on which all versions that may answer for a source agree.
func (f *finisher) labelsOf(g *graph.Graph, source graph.Source) []string {
	if source.Step == graph.EnsembleInput || g.Nodes[source.Step].Model == "" {
		return nil
	}
	versions, _ := graph.Targets(g.Nodes[source.Step].Step, f.lookup) // The graph has compiled.
	labels := versions[0].Labels[source.Tensor]
	if slices.ContainsFunc(versions, func(v *spec.Version) bool { return !slices.Equal(v.Labels[source.Tensor], labels) }) {
		return nil
	}
	return labels
}
