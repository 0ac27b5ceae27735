package graph

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/expr-lang/expr/ast"
	exprcompiler "github.com/expr-lang/expr/compiler"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser/utils"
	"github.com/expr-lang/expr/types"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func atWhen(step spec.Step) place {
	at := atStep(step.Name, "when")
	at.title += ": when"
	return at
}

// inWhen is a spot in a step's condition. Its errors end with the line and a caret under the spot.
func inWhen(step spec.Step, location file.Location) place {
	at := atWhen(step)
	at.suffix = (&file.Error{Location: location}).Bind(file.NewSource(step.When)).Snippet
	return at
}

// whenError places an error of the expression library, and adds advice to it.
func whenError(step spec.Step, err error, advice string) error {
	if fault, ok := errors.AsType[*file.Error](err); ok {
		return inWhen(step, fault.Location).errorf("%s%s", fault.Message, advice)
	}
	return atWhen(step).errorf("%v%s", err, advice)
}

// condition compiles a step's `when` for values of any type, since Link knows no signatures.
func (l *linker) condition(step spec.Step) (*Condition, error) {
	e, err := parseExpression(step.When, l.version.Inputs)
	if err != nil {
		return nil, whenError(step, err, l.spellingAdvice(step.When))
	}
	c := &Condition{text: strings.TrimSpace(step.When), variables: e.variables, cost: e.cost}
	for i, v := range e.variables {
		if v.scope == scopeParameters {
			continue
		}
		source, err := l.resolveVariable(step, v)
		if err != nil {
			return nil, err
		}
		c.Sources, c.tensors = append(c.Sources, source), append(c.tensors, i)
	}
	if err := e.check(nil); err != nil {
		return nil, whenError(step, err, "")
	}
	c.program, err = exprcompiler.Compile(e.tree, e.config)
	if err != nil {
		return nil, whenError(step, err, "")
	}
	return c, nil
}

func (l *linker) resolveVariable(step spec.Step, v variable) (Source, error) {
	at, inputs, steps := inWhen(step, v.at), tensor.NameList(l.version.Inputs), l.stepNames()
	if v.scope == scopeInputs && slices.Contains(inputs, v.name) {
		return Source{Step: EnsembleInput, Tensor: v.name}, nil
	}
	if found := slices.Index(steps, v.step); found >= 0 {
		return l.resolveOutput(l.version.Ensemble.Steps[found], v.name, at)
	}
	switch advice := l.spellingAdvice(step.When); {
	case advice != "":
		return Source{}, at.errorf("unknown name %q%s", cmp.Or(v.step, v.name), advice)
	case v.scope == scopeSteps:
		return Source{}, at.errorf("unknown step %q; %s", v.step, suggest.Hint(v.step, append(steps, scopeParameters)))
	case slices.Contains(steps, v.name):
		return Source{}, at.errorf("%q names a step but none of its outputs; write %[1]s.NAME", v.name)
	}
	return Source{}, at.errorf("the ensemble has no input %q (a parameter is written parameters.NAME); %s", v.name, suggest.Hint(v.name, inputs))
}

// spellingAdvice notices a name that needs quotes and has none: a-b.y reads as a minus b.y.
func (l *linker) spellingAdvice(text string) string {
	bare := func(name string) bool {
		return !utils.IsValidIdentifier(name) && strings.Contains(text, name) &&
			!strings.Contains(text, `"`+name+`"`) && !strings.Contains(text, "'"+name+"'")
	}
	for _, name := range l.stepNames() {
		if bare(name) && strings.Contains(text, name+".") {
			return fmt.Sprintf("; write that step as steps[%q]", name)
		}
	}
	for _, name := range tensor.NameList(l.version.Inputs) {
		if bare(name) {
			return fmt.Sprintf("; write that input as inputs[%q]", name)
		}
	}
	return ""
}

// checkCondition checks types against the signatures, and returns every form of every source.
func (c *compiler) checkCondition(node *Node) ([]form, error) {
	condition := node.Condition
	sources, rounds := make([][]form, len(condition.Sources)), 0
	for i, source := range condition.Sources {
		forms, err := c.forms(source, inWhen(node.Step, condition.variables[condition.tensors[i]].at))
		if err != nil {
			return nil, err
		}
		sources[i], rounds = forms, max(rounds, len(forms))
	}
	// Each form is tried once. Their combinations may be too many.
	for round := range rounds {
		chosen := map[string]form{}
		var advice strings.Builder
		for i, forms := range sources {
			f := forms[round%len(forms)]
			chosen[condition.variables[condition.tensors[i]].key] = f
			fmt.Fprintf(&advice, "; %v", f)
		}
		if err := checkTypes(node.When, c.inputs, chosen); err != nil {
			return nil, whenError(node.Step, err, advice.String())
		}
	}
	return slices.Concat(sources...), nil
}

func checkTypes(text string, inputs []tensor.Info, forms map[string]form) error {
	e, err := parseExpression(text, inputs)
	if err != nil {
		return err
	}
	known := types.Map{}
	for key, f := range forms {
		known[key] = rowType(f.Info)
	}
	if err := e.check(known); err != nil {
		return err
	}
	indexes := indexChecker{forms: forms}
	ast.Walk(&e.tree.Node, &indexes)
	return indexes.err
}

// indexChecker finds a fixed index beyond a row of fixed length.
type indexChecker struct {
	forms map[string]form
	err   error
}

func (c *indexChecker) Visit(node *ast.Node) {
	member, ok := (*node).(*ast.MemberNode)
	if !ok {
		return
	}
	list, isVariable := member.Node.(*ast.IdentifierNode)
	index, isFixed := member.Property.(*ast.IntegerNode)
	if !isVariable || !isFixed {
		return
	}
	if shape := c.forms[list.Value].Shape; len(shape) > 1 && shape[1] >= 0 && index.Value >= shape[1] {
		c.err = faultAt(index, "index %d is beyond a row of %d, which counts from 0", index.Value, shape[1])
	}
}
