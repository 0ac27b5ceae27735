package graph

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Link resolves the structure of an ensemble, for which it needs no other model.
// Each Output.Info is as in v.Outputs.
func Link(v *spec.Version) (*Graph, error) {
	if err := checkSteps(v); err != nil {
		return nil, err
	}
	l := &linker{version: v, placed: map[string]int{}, graph: Graph{shaping: newShaping(v)}}
	for _, step := range v.Ensemble.Steps {
		if _, err := l.place(step); err != nil {
			return nil, err
		}
	}
	if len(v.Outputs) == 0 {
		return nil, &spec.FieldError{Path: []string{"outputs"},
			Message: "an ensemble needs outputs, such as [{name: y, from: step.y}]"}
	}
	for i, info := range v.Outputs {
		source, err := l.resolve(v.Ensemble.From[info.Name], atOutput(i, info.Name, "from"))
		if err != nil {
			return nil, err
		}
		l.graph.Outputs = append(l.graph.Outputs, Output{Info: info, Source: source})
	}
	return &l.graph, nil
}

// linker orders steps depth first, so that steps written in a workable order keep it.
type linker struct {
	version *spec.Version
	graph   Graph
	placed  map[string]int
	// trail holds the steps whose sources are being resolved, each needing the next.
	trail []string
}

// place adds a step to the graph after all that it needs, and returns its index.
func (l *linker) place(step spec.Step) (int, error) {
	if index, ok := l.placed[step.Name]; ok {
		return index, nil
	}
	node, texts := Node{Step: step}, step.Of
	if step.Combine != "" {
		node.Sources = make([]Input, len(step.Of))
	}
	for _, name := range slices.Sorted(maps.Keys(step.Inputs)) {
		node.Sources = append(node.Sources, Input{Name: name})
		texts = append(texts, step.Inputs[name])
	}

	l.trail = append(l.trail, step.Name)
	for i, text := range texts {
		source, err := l.resolve(text, node.atSource(i))
		if err != nil {
			return 0, err
		}
		node.Sources[i].Source = source
		node.need(source)
	}
	if step.When != "" {
		var err error
		node.Condition, err = l.condition(step)
		if err != nil {
			return 0, err
		}
		for _, source := range node.Condition.Sources {
			node.need(source)
		}
	}
	l.trail = l.trail[:len(l.trail)-1]

	index := len(l.graph.Nodes)
	for _, need := range node.Needs {
		l.graph.Nodes[need].Feeds = append(l.graph.Nodes[need].Feeds, index)
	}
	l.graph.Nodes = append(l.graph.Nodes, node)
	l.placed[step.Name] = index
	return index, nil
}

func (n *Node) need(source Source) {
	if source.Step != EnsembleInput && !slices.Contains(n.Needs, source.Step) {
		n.Needs = append(n.Needs, source.Step)
	}
}

func (l *linker) stepNames() []string {
	return convert(l.version.Ensemble.Steps, func(step spec.Step) string { return step.Name })
}

// resolve reads a source and records that its tensor is used.
func (l *linker) resolve(text string, at place) (Source, error) {
	if _, ok := tensor.FindInfo(l.version.Inputs, text); ok {
		return Source{Step: EnsembleInput, Tensor: text}, nil
	}
	name, output, _ := strings.Cut(text, ".")
	steps := l.version.Ensemble.Steps
	found := slices.IndexFunc(steps, func(step spec.Step) bool { return step.Name == name })
	if found < 0 {
		return Source{}, l.unknownSource(text, at)
	}
	return l.resolveOutput(steps[found], output, at)
}

func (l *linker) resolveOutput(step spec.Step, output string, at place) (Source, error) {
	name, text := step.Name, strings.TrimSuffix(step.Name+"."+output, ".")
	if step.Combine != "" && output != spec.CombineOutput {
		return Source{}, at.errorf("%q is not an output of step %q; a combine has only %q", text, name, name+"."+spec.CombineOutput)
	}
	if output == "" {
		return Source{}, at.errorf("%q names a step but none of its outputs; write %s.NAME", text, name)
	}
	if start := slices.Index(l.trail, name); start >= 0 {
		return Source{}, at.errorf("steps wait for each other in a cycle: %s -> %s", strings.Join(l.trail[start:], " -> "), name)
	}
	index, err := l.place(step)
	if err != nil {
		return Source{}, err
	}
	if node := &l.graph.Nodes[index]; !slices.Contains(node.Outputs, output) {
		node.Outputs = append(node.Outputs, output)
	}
	return Source{Step: index, Tensor: output}, nil
}

func (l *linker) unknownSource(text string, at place) error {
	if text == "" {
		return at.errorf("the source is missing; give an input of the ensemble or step.output")
	}
	inputs := tensor.NameList(l.version.Inputs)
	name, _, dotted := strings.Cut(text, ".")
	if !dotted {
		return at.errorf("the ensemble has no input %q (a step's output is written step.output); %s", text, suggest.Hint(text, inputs))
	}
	steps := l.stepNames()
	if _, ok := suggest.Nearest(name, steps); !ok {
		if input, ok := suggest.Nearest(text, inputs); ok {
			return at.errorf("%q is neither an input of the ensemble nor a step's output; did you mean %q?", text, input)
		}
	}
	return at.errorf("%q comes from unknown step %q; %s", text, name, suggest.Hint(name, steps))
}

// checkSteps looks at each step by itself.
func checkSteps(v *spec.Version) error {
	if v.Ensemble == nil || len(v.Ensemble.Steps) == 0 {
		return &spec.FieldError{Path: []string{"steps"}, Message: "an ensemble needs at least one step under steps"}
	}
	steps := v.Ensemble.Steps
	if len(steps) > maxSteps {
		return atStep(steps[maxSteps].Name).errorf("the ensemble has %d steps; the limit is %d", len(steps), maxSteps)
	}
	for i, step := range steps {
		var err error
		switch at := atStep(step.Name); {
		case step.Name == "" || strings.Contains(step.Name, "."):
			err = at.errorf("a step's name must not be empty or contain a dot, which separates it from the output in a source")
		case slices.ContainsFunc(steps[:i], func(other spec.Step) bool { return other.Name == step.Name }):
			err = at.errorf("another step has the same name")
		case (step.Model == "") == (step.Combine == ""):
			err = at.errorf("a step needs either model or combine, and not both")
		case step.Model != "":
			err = checkCall(step)
		default:
			err = checkCombine(step)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func checkCall(step spec.Step) error {
	switch {
	case len(step.Of) > 0:
		return atStep(step.Name, "of").errorf("of belongs to a combine; a model takes inputs")
	case len(step.Weights) > 0:
		return atStep(step.Name, "weights").errorf("weights belong to combine: mean")
	case step.Quorum != 0:
		return atStep(step.Name, "quorum").errorf("quorum belongs to a combine")
	case step.Wait != 0:
		return atStep(step.Name, "wait").errorf("wait belongs to a combine; a model's step takes timeout")
	case step.Retries < 0 || step.Retries > maxRetries:
		return atStep(step.Name, "retries").errorf("retries is %d; it must be from 0 to %d", step.Retries, maxRetries)
	}
	return nil
}

func checkCombine(step spec.Step) error {
	combines := []string{string(spec.CombineMean), string(spec.CombineBest), string(spec.CombineVote), string(spec.CombineFirst)}
	switch {
	case !slices.Contains(combines, string(step.Combine)):
		return atStep(step.Name, "combine").errorf("unknown combine %q; %s", step.Combine, suggest.Hint(string(step.Combine), combines))
	case len(step.Inputs) > 0:
		return atStep(step.Name, "inputs").errorf("inputs belong to a model; a combine lists its members under of")
	case step.Version != 0:
		return atStep(step.Name, "version").errorf("a combine has no version")
	case len(step.Of) == 0:
		return atStep(step.Name, "of").errorf("a combine needs its members, such as of: [a.scores, b.scores]")
	case step.Timeout != 0:
		return atStep(step.Name, "timeout").errorf("timeout belongs to a model's step; a combine takes quorum and wait")
	case step.Retries != 0:
		return atStep(step.Name, "retries").errorf("retries belong to a model's step")
	case step.Stream:
		return atStep(step.Name, "stream").errorf("stream belongs to a model's step")
	case step.Quorum < 0 || step.Quorum > len(step.Of):
		return atStep(step.Name, "quorum").errorf("quorum is %d; it must be from 1 to %d, the number of members", step.Quorum, len(step.Of))
	case step.Wait != 0 && step.Quorum == 0:
		return atStep(step.Name, "wait").errorf("wait needs a quorum, since it starts once that many members have answered")
	case len(step.Weights) == 0:
		return nil
	}
	return checkWeights(step)
}

func checkWeights(step spec.Step) error {
	at := atStep(step.Name, "weights")
	if step.Combine != spec.CombineMean {
		return at.errorf("weights belong to combine: mean, not %s", step.Combine)
	}
	if len(step.Weights) != len(step.Of) {
		return at.errorf("%s for %s; give one for each", count(len(step.Weights), "weight"), count(len(step.Of), "member"))
	}
	sum := 0.0
	for i, weight := range step.Weights {
		if weight < 0 || math.IsNaN(weight) {
			return atStep(step.Name, "weights", strconv.Itoa(i)).errorf("the weight of %q is %v; it must be 0 or more", step.Of[i], weight)
		}
		sum += weight
	}
	if sum == 0 || math.IsInf(sum, 0) {
		return at.errorf("the weights add up to %v; the sum must be finite and above 0", sum)
	}
	return nil
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
