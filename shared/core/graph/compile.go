package graph

import (
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Compile is Link plus every check against the steps' models, which lookup finds.
// It completes each Output.Info. What v.Outputs already states is a promise to
// callers: it is kept, and a step's output that does not fit it is an error.
func Compile(v *spec.Version, lookup func(name string) (*spec.Model, bool)) (*Graph, error) {
	c, err := compile(v, lookup, map[*spec.Version][]string{})
	if err != nil {
		return nil, err
	}
	return c.Graph, nil
}

func compile(v *spec.Version, lookup func(name string) (*spec.Model, bool), skipped map[*spec.Version][]string) (*compiler, error) {
	g, err := Link(v)
	if err != nil {
		return nil, err
	}
	// First, because an ensemble that contains itself has no signature to check against.
	if err := checkNesting(v, lookup); err != nil {
		return nil, err
	}
	c := &compiler{Graph: g, inputs: spec.Inside(v.Inputs, v.Reshapes.Inputs), lookup: lookup, producers: make([][]producer, len(g.Nodes)), skipped: skipped}
	for i := range g.Nodes {
		own, err := c.branch(&g.Nodes[i])
		if err != nil {
			return nil, err
		}
		step := c.call
		if g.Nodes[i].Combine != "" {
			step = c.combine
		}
		c.producers[i], err = step(&g.Nodes[i], own)
		if err != nil {
			return nil, err
		}
	}
	for i, output := range g.Outputs {
		g.Outputs[i].Info, err = c.output(output, atOutput(i, output.Info.Name, "from"))
		if err != nil {
			return nil, err
		}
	}
	return c, nil
}

type compiler struct {
	*Graph
	inputs []tensor.Info
	lookup func(name string) (*spec.Model, bool)
	// producers has, for each node that has been checked, everything that may answer for it.
	producers [][]producer
	// streamer is the step that streams.
	streamer string
	// stateHolders are the models with sequences that the steps reach.
	stateHolders []string
	// absentOutputs names the outputs that a skipped step leaves out, and skipped has those of inner ensembles.
	absentOutputs []string
	skipped       map[*spec.Version][]string
}

// producer is a model version or a combine.
type producer struct {
	title   string
	outputs []tensor.Info
	gaps    gaps
	// skipped names the outputs that it may leave out for a skipped step of its own.
	skipped []string
}

// form is one signature that a source may have. A step whose traffic is split has several.
type form struct {
	tensor.Info
	origin string
	gaps   gaps
}

func (f form) String() string { return fmt.Sprintf("%s is %s", f.origin, describe(f.Info)) }

func (c *compiler) forms(source Source, at place) ([]form, error) {
	if source.Step == EnsembleInput {
		info, _ := tensor.FindInfo(c.inputs, source.Tensor)
		return []form{{info, fmt.Sprintf("the ensemble's input %q", info.Name), gaps{absent: info.Optional}}}, nil
	}
	var forms []form
	for _, p := range c.producers[source.Step] {
		info, ok := tensor.FindInfo(p.outputs, source.Tensor)
		if !ok {
			return nil, at.errorf("step %q (%s) has no output %q; %s",
				c.Nodes[source.Step].Name, p.title, source.Tensor, suggest.Hint(source.Tensor, tensor.NameList(p.outputs)))
		}
		g := gaps{absent: p.gaps.absent || slices.Contains(p.skipped, info.Name), partial: p.gaps.partial && info.HasRows()}
		info.Optional = info.Optional || g.absent
		forms = append(forms, form{info, fmt.Sprintf("%q (%s)", c.spell(source), p.title), g})
	}
	return forms, nil
}

// Targets returns the versions that a step which calls a model may reach.
func Targets(step spec.Step, lookup func(name string) (*spec.Model, bool)) ([]*spec.Version, error) {
	model, ok := lookup(step.Model)
	if !ok {
		return nil, atStep(step.Name, "model").errorf("unknown model %q", step.Model)
	}
	versions, err := model.Addressed(step.Version)
	if err != nil {
		return nil, atStep(step.Name, "version").errorf("%v", err)
	}
	return versions, nil
}

func (c *compiler) call(node *Node, own gaps) ([]producer, error) {
	versions, err := Targets(node.Step, c.lookup)
	if err != nil {
		return nil, err
	}
	if err := c.inherit(node, versions); err != nil {
		return nil, err
	}
	var producers []producer
	for _, version := range versions {
		g := own
		for i, input := range node.Sources {
			passed, err := c.checkInput(version, input, node.atSource(i))
			if err != nil {
				return nil, err
			}
			g = g.or(passed)
		}
		if g.partial {
			if err := checkPartial(node, version); err != nil {
				return nil, err
			}
		}
		for _, info := range version.Inputs {
			if _, mapped := node.Inputs[info.Name]; !mapped && !info.Optional {
				return nil, atStep(node.Name, "inputs").errorf("%v needs input %q (%s); give its source under inputs",
					version, info.Name, describe(info))
			}
		}
		outputs := version.Outputs
		if node.Streams(version) {
			outputs = version.Responses()
		}
		producers = append(producers, producer{title: version.String(), outputs: outputs, gaps: g, skipped: c.skippedOutputs(version)})
	}
	return producers, nil
}

// checkInput returns the gaps that the input passes on to its step.
func (c *compiler) checkInput(version *spec.Version, input Input, at place) (gaps, error) {
	want, ok := tensor.FindInfo(version.Inputs, input.Name)
	if !ok {
		return gaps{}, at.errorf("%v has no input %q; %s", version, input.Name, suggest.Hint(input.Name, tensor.NameList(version.Inputs)))
	}
	forms, err := c.forms(input.Source, at)
	if err != nil {
		return gaps{}, err
	}
	for _, f := range forms {
		if !c.suits(f.Info, want) {
			return gaps{}, at.errorf("input %q of %v takes %s, but %v", want.Name, version, describe(want), f)
		}
	}
	if want.Optional {
		return gaps{}, nil
	}
	return gapsOf(forms), nil
}

func checkMember(combine spec.Combine, f form, at place) error {
	if (combine == spec.CombineMean || combine == spec.CombineBest) && !f.Datatype.IsFloat() {
		return at.errorf("combine: %s needs floating-point members, but %v", combine, f)
	}
	if (combine == spec.CombineBest || combine == spec.CombineVote) && len(f.Shape) == 0 {
		return at.errorf("combine: %s picks rows and needs members with at least one dimension, but %v", combine, f)
	}
	return nil
}

func (c *compiler) combine(node *Node, own gaps) ([]producer, error) {
	allAbsent := !needsAnInput(node)
	var earlier []form
	var result tensor.Info
	for i, member := range node.Sources {
		at := node.atSource(i)
		forms, err := c.forms(member.Source, at)
		if err != nil {
			return nil, err
		}
		for _, f := range forms {
			if err := checkMember(node.Combine, f, at); err != nil {
				return nil, err
			}
			if other := slices.IndexFunc(earlier, func(e form) bool { return !fits(e.Info, f.Info) }); other >= 0 {
				return nil, at.errorf("members must have the same datatype and shape, but %v and %v", earlier[other], f)
			}
		}
		earlier, allAbsent = append(earlier, forms...), allAbsent && gapsOf(forms).absent
		info, err := widest(forms, at)
		if err != nil {
			return nil, err
		}
		if i == 0 {
			result = info
		}
		if info.ContentType != result.ContentType {
			result.ContentType = ""
		}
		result = narrowest(result, info)
	}
	result.Name, result.Optional = spec.CombineOutput, false
	return []producer{{title: "combine: " + string(node.Combine), outputs: []tensor.Info{result}, gaps: own.or(gaps{absent: allAbsent})}}, nil
}

// output completes what the ensemble states about one of its outputs.
func (c *compiler) output(output Output, at place) (tensor.Info, error) {
	forms, err := c.forms(output.Source, at)
	if err != nil {
		return tensor.Info{}, err
	}
	derived, err := widest(forms, at)
	if err != nil {
		return tensor.Info{}, err
	}
	info := output.Info
	if output.Source.Step != EnsembleInput && gapsOf(forms).absent {
		c.absentOutputs = append(c.absentOutputs, info.Name)
	}
	if info.Datatype == 0 {
		info.Datatype, info.Optional = derived.Datatype, info.Optional || derived.Optional
	}
	if info.Shape == nil {
		info.Shape, info.AnyRank = derived.Shape, derived.AnyRank
	}
	if info.ContentType == "" {
		info.ContentType = derived.ContentType
	}
	for _, f := range forms {
		if inner := c.inside(info); !c.suits(f.Info, inner) {
			return tensor.Info{}, at.errorf("the ensemble promises %s, but %v", describe(inner), f)
		}
		if f.Optional && !info.Optional {
			return tensor.Info{}, at.errorf("the ensemble promises it in every answer, but %s may be absent; give the output optional: true, or take it from a combine", f.origin)
		}
	}
	return info, nil
}
