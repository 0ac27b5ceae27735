// Package graph checks an ensemble and turns it into the form that the ensemble
// service runs. Every error is a *spec.FieldError that names the step or output at fault.
package graph

import (
	"fmt"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	maxSteps = 256
	// maxNesting counts the outermost ensemble as 1.
	maxNesting = 8
	maxRetries = 10
)

// EnsembleInput is the Step of a Source that is an input of the ensemble itself.
const EnsembleInput = -1

// Source is where a tensor comes from.
type Source struct {
	// Step indexes Graph.Nodes, or is EnsembleInput.
	Step   int
	Tensor string
}

// Input is one tensor that a step takes.
type Input struct {
	// Name is the model's name for it, and empty for a combine.
	Name   string
	Source Source
}

// Node is a step with its sources resolved.
type Node struct {
	spec.Step
	// Sources are sorted by name for a model, and in the order of Of for a combine.
	Sources []Input
	// Condition is nil for a step without `when`. Needs includes the steps that it reads.
	Condition *Condition
	// Needs lists the distinct steps it waits for, and Feeds those that wait for it.
	Needs []int
	Feeds []int
	// Outputs names its outputs that a step or the ensemble uses. It may be empty.
	Outputs []string
}

// Output is one output of the ensemble.
type Output struct {
	Info   tensor.Info
	Source Source
}

// Graph is a checked ensemble.
type Graph struct {
	// Nodes are in topological order: every step comes after those it needs.
	Nodes []Node
	// Outputs are in the order of the version's.
	Outputs []Output
	// Ordered, Streaming and Sequence say what the steps' models bring to the ensemble. Only Compile sets them.
	Ordered, Streaming, Sequence bool
	shaping
}

// place is the part of model.yaml that an error is about.
type place struct {
	title string
	path  []string
	// suffix follows the message.
	suffix string
}

func atStep(name string, keys ...string) place {
	return place{title: fmt.Sprintf("step %q", name), path: append([]string{"steps", name}, keys...)}
}

func atOutput(index int, name string, keys ...string) place {
	return place{title: fmt.Sprintf("output %q", name), path: append([]string{"outputs", strconv.Itoa(index)}, keys...)}
}

func (p place) errorf(format string, args ...any) error {
	return &spec.FieldError{Path: p.path, Message: p.title + ": " + fmt.Sprintf(format, args...) + p.suffix}
}

// atSource is the key that gives the node's i-th source.
func (n *Node) atSource(i int) place {
	if n.Combine != "" {
		return atStep(n.Name, "of", strconv.Itoa(i))
	}
	return atStep(n.Name, "inputs", n.Sources[i].Name)
}

// spell writes a source as model.yaml does.
func (g *Graph) spell(source Source) string {
	if source.Step == EnsembleInput {
		return source.Tensor
	}
	return g.Nodes[source.Step].Name + "." + source.Tensor
}
