package graph

import (
	"errors"
	"fmt"
	"regexp/syntax"
	"slices"
	"strconv"

	"github.com/expr-lang/expr/ast"
	"github.com/expr-lang/expr/checker"
	"github.com/expr-lang/expr/conf"
	"github.com/expr-lang/expr/file"
	"github.com/expr-lang/expr/parser"
	"github.com/expr-lang/expr/types"

	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	maxConditionSize  = 4 << 10
	maxConditionNodes = 512
)

// The words that lead to a name of each kind, as in inputs["a:0"], steps["a-b"].y and parameters.mode.
const (
	scopeInputs     = "inputs"
	scopeSteps      = "steps"
	scopeParameters = "parameters"
)

// variable is a tensor or a parameter that a condition reads.
type variable struct {
	scope, step, name string
	// key is the one identifier that stands for it in the tree, however it was spelled.
	key string
	// at is its first use.
	at file.Location
}

// expression is a parsed `when` that uses only the part of the language whose cost can be foretold.
type expression struct {
	tree      *parser.Tree
	config    *conf.Config
	inputs    []tensor.Info
	variables []variable
	cost      cost
	// placed gives the variable of each identifier that was put in the tree, whose
	// nodes can have two parents: b does in a < b < c.
	placed map[ast.Node]int
	nodes  int
}

// parseExpression needs the ensemble's inputs only to tell an input called a.b from a step's output.
func parseExpression(text string, inputs []tensor.Info) (*expression, error) {
	if len(text) > maxConditionSize {
		return nil, fmt.Errorf("it is %d bytes long; the limit is %d", len(text), maxConditionSize)
	}
	config := conf.CreateNew()
	config.Functions = ownFunctions()
	tree, err := parser.ParseWithConfig(text, config)
	if err != nil {
		return nil, err
	}
	e := &expression{tree: tree, config: config, inputs: inputs, placed: map[ast.Node]int{}}
	return e, e.visit(&e.tree.Node, &e.cost)
}

func faultAt(node ast.Node, format string, args ...any) error {
	return &file.Error{Location: node.Location(), Message: fmt.Sprintf(format, args...)}
}

// visit replaces names with variables, refuses what is not allowed, and adds the node's work to total.
func (e *expression) visit(node *ast.Node, total *cost) error {
	e.nodes++
	if e.nodes > maxConditionNodes {
		return faultAt(*node, "it has more than %d names, values and operators; move this logic into a model", maxConditionNodes)
	}
	total.fixed++
	if index, ok := e.variableAt(node); ok {
		total.variables = append(total.variables, index)
		return nil
	}
	switch n := (*node).(type) {
	case *ast.NilNode, *ast.BoolNode, *ast.IntegerNode, *ast.FloatNode, *ast.PointerNode:
		return nil
	case *ast.StringNode:
		total.fixed += float64(len(n.Value) / bytesPerOperation)
		return nil
	case *ast.IdentifierNode:
		return faultAt(n, "%s must be followed by a fixed name, as in parameters.mode, inputs[\"a:0\"] or steps[\"a-b\"].output", n.Value)
	case *ast.UnaryNode:
		return e.visit(&n.Node, total)
	case *ast.ChainNode:
		return e.visit(&n.Node, total)
	case *ast.PredicateNode:
		return e.visit(&n.Node, total)
	case *ast.MemberNode:
		return e.visitEach(total, &n.Node, &n.Property)
	case *ast.SliceNode:
		return e.visitEach(total, &n.Node, &n.From, &n.To)
	case *ast.ConditionalNode:
		return e.visitEach(total, &n.Cond, &n.Exp1, &n.Exp2)
	case *ast.ArrayNode:
		return e.visitEach(total, pointers(n.Nodes)...)
	case *ast.BinaryNode:
		return e.visitBinary(n, total)
	case *ast.BuiltinNode:
		return e.visitCall(n, n.Name, n.Arguments, total)
	case *ast.CallNode:
		if callee, ok := n.Callee.(*ast.IdentifierNode); ok {
			return e.visitCall(n, callee.Value, n.Arguments, total)
		}
		return faultAt(n, "values have no methods; call a function, as in len(text)")
	}
	return faultAt(*node, "a condition is one expression, without let, ';', maps or byte strings")
}

func pointers(nodes []ast.Node) []*ast.Node {
	list := make([]*ast.Node, len(nodes))
	for i := range nodes {
		list[i] = &nodes[i]
	}
	return list
}

func (e *expression) visitEach(total *cost, nodes ...*ast.Node) error {
	for _, node := range nodes {
		if *node == nil {
			continue
		}
		if err := e.visit(node, total); err != nil {
			return err
		}
	}
	return nil
}

func (e *expression) visitBinary(n *ast.BinaryNode, total *cost) error {
	switch n.Operator {
	case "..":
		return faultAt(n, "ranges are not available; compare instead, as in 1 <= n <= 9")
	case "matches":
		pattern, ok := n.Right.(*ast.StringNode)
		if !ok {
			return faultAt(n, "matches needs its pattern written out in quotes")
		}
		size, err := patternSize(pattern.Value)
		if err != nil {
			return faultAt(pattern, "%v", err)
		}
		return e.visit(&n.Left, total.times(cost{fixed: float64(size)}))
	}
	return e.visitEach(total, &n.Left, &n.Right)
}

// patternSize is how many states a regular expression may be in at each character.
func patternSize(pattern string) (int, error) {
	parsed, err := syntax.Parse(pattern, syntax.Perl)
	if err != nil {
		return 0, err
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return 0, err
	}
	return len(program.Inst), nil
}

func (e *expression) visitCall(call ast.Node, name string, arguments []ast.Node, total *cost) error {
	if known := functionNames(); !slices.Contains(known, name) {
		return faultAt(call, "there is no function %q; %s", name, suggest.Hint(name, known))
	}
	if name == "sort" {
		total = total.times(cost{fixed: sortCost})
	}
	if len(arguments) == 2 {
		if _, loops := arguments[1].(*ast.PredicateNode); loops {
			var list cost
			if err := e.visit(&arguments[0], &list); err != nil {
				return err
			}
			return e.visit(&arguments[1], total.times(list))
		}
	}
	return e.visitEach(total, pointers(arguments)...)
}

// variableAt puts a variable in the node's place, if the node names one.
func (e *expression) variableAt(node *ast.Node) (int, bool) {
	if index, ok := e.placed[*node]; ok {
		return index, true
	}
	words, root := dotted(*node)
	if _, placed := e.placed[root]; placed || root == nil {
		return 0, false
	}
	v, ok := e.interpret(words)
	if !ok {
		return 0, false
	}
	v.key, v.at = v.scope+strconv.Quote(v.step)+strconv.Quote(v.name), root.Location()
	index := slices.IndexFunc(e.variables, func(other variable) bool { return other.key == v.key })
	if index < 0 {
		index = len(e.variables)
		e.variables = append(e.variables, v)
	}
	*node = &ast.IdentifierNode{Value: v.key}
	(*node).SetLocation(v.at)
	e.placed[*node] = index
	return index, true
}

// dotted reads a.b["c"] as its words and the node of the first, which is nil for anything else.
func dotted(node ast.Node) (words []string, root ast.Node) {
	switch n := node.(type) {
	case *ast.IdentifierNode:
		return []string{n.Value}, n
	case *ast.MemberNode:
		if property, ok := n.Property.(*ast.StringNode); ok {
			words, root = dotted(n.Node)
			return append(words, property.Value), root
		}
	}
	return nil, nil
}

// interpret reports false for too few words, and for more than one variable's.
func (e *expression) interpret(words []string) (variable, bool) {
	isInput := func(name string) bool { return slices.Contains(tensor.NameList(e.inputs), name) }
	first := words[0]
	switch {
	case len(words) == 1:
		return variable{scope: scopeInputs, name: first}, !isScope(first) || isInput(first)
	case first == scopeSteps:
		return variable{scope: scopeSteps, step: words[1], name: words[len(words)-1]}, len(words) == 3
	case len(words) > 2:
		return variable{}, false
	case isScope(first):
		return variable{scope: first, name: words[1]}, true
	case isInput(first + "." + words[1]):
		return variable{scope: scopeInputs, name: first + "." + words[1]}, true
	}
	return variable{scope: scopeSteps, step: first, name: words[1]}, true
}

func isScope(word string) bool {
	return word == scopeInputs || word == scopeSteps || word == scopeParameters
}

// check infers the tree's types from those of its variables, which are unknown unless given.
// It leaves them in the tree, so it is called once.
func (e *expression) check(known types.Map) error {
	env := types.Map{}
	for _, v := range e.variables {
		env[v.key] = known[v.key]
		if env[v.key] == nil {
			env[v.key] = types.Any
		}
	}
	e.config.WithEnv(env)
	if _, err := checker.Check(e.tree, e.config); err != nil {
		return err
	}
	if !mayBeBoolean(e.tree.Node) {
		return errors.New("it must be true or false; compare the value with something, as in max(step.scores) < 0.9")
	}
	return nil
}

// mayBeBoolean looks further than the checker, which gives up on all that touches a parameter.
func mayBeBoolean(node ast.Node) bool {
	switch n := node.(type) {
	case *ast.IdentifierNode, *ast.MemberNode, *ast.ChainNode:
		return isUnknown(n.Type()) || isBoolean(n.Type())
	case *ast.ConditionalNode:
		return mayBeBoolean(n.Exp1) && mayBeBoolean(n.Exp2)
	case *ast.BinaryNode:
		if n.Operator == "??" {
			return mayBeBoolean(n.Left) && mayBeBoolean(n.Right)
		}
	}
	return isBoolean(node.Type())
}
