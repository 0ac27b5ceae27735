package modeldir

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/goccy/go-yaml"
	"github.com/goccy/go-yaml/ast"
	"github.com/goccy/go-yaml/lexer"
	"github.com/goccy/go-yaml/parser"
	"github.com/goccy/go-yaml/token"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	// maxValues counts an alias as all that it stands for, which a few lines can make vast.
	maxValues = 200_000
	maxDepth  = 64
)

// Inside braces the lexer ends a key at any colon, against the YAML standard, and
// so breaks tensor names such as input:0 and onnx::Gemm_0. Colons that cannot end
// a key are hidden from it as hiddenColon, a Unicode noncharacter.
//
// The parsers that descend from libyaml (go.yaml.in/yaml v3 and v4) read such names, but refuse other files that
// load here: {shape:[-1, 4]}, a %YAML 1.2 directive, and the escaped surrogate pairs that Python's json.dump writes.
// v4 also puts an unclosed quote, or a key without its colon, on a later line than the one with the mistake.
const hiddenColon = "\ufdd0"

var innerColons = regexp.MustCompile(`[^\s"':]:+[^\s,\[\]{}:]`)

func hideColons(text string) string {
	hide := func(match string) string { return strings.ReplaceAll(match, ":", hiddenColon) }
	// Twice, since matches cannot overlap, as they would in a:b:c.
	return innerColons.ReplaceAllStringFunc(innerColons.ReplaceAllStringFunc(text, hide), hide)
}

func showColons(text string) string { return strings.ReplaceAll(text, hiddenColon, ":") }

// position is a line of a file. It is how errors begin.
type position struct {
	file string
	line int
}

func (p position) errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", p.file, p.line, fmt.Sprintf(format, args...))
}

type kind int

const (
	kindNull kind = iota
	kindScalar
	kindList
	kindMapping
)

// node is a YAML value with its aliases and merges resolved. Scalars stay text
// until the key's type is known, so a tensor may be called y, no or 007.
type node struct {
	position
	kind kind
	text string
	// quoted marks a scalar that is text even if it looks like a number or a boolean.
	quoted bool
	items  []*node
	pairs  []pair
	// size counts the values in it, itself included.
	size int
}

// pair is a key, where the key is written, and its value.
type pair struct {
	position
	key   string
	value *node
}

func (n *node) find(key string) (pair, bool) {
	if i := slices.IndexFunc(n.pairs, func(p pair) bool { return p.key == key }); i >= 0 {
		return n.pairs[i], true
	}
	return pair{}, false
}

// parseYAML reads a file of one document. An empty file is null.
func parseYAML(file string, data []byte) (*node, error) {
	text, err := charset.Decode(data)
	if bad, ok := errors.AsType[*charset.Error](err); ok {
		return nil, position{file, bad.Line}.errorf("this line is not UTF-8 text; save the file as UTF-8")
	}
	c := &converter{file: file, anchors: map[string]*node{}}
	parsed, err := c.parse(unixLines(text))
	if err != nil {
		return nil, err
	}
	var root ast.Node
	for _, doc := range parsed.Docs {
		if doc.Body == nil || doc.Body.Type() == ast.DirectiveType {
			continue
		}
		if root != nil {
			return nil, c.at(doc.Body.GetToken()).errorf("a second YAML document starts here; a %s describes one model", configName)
		}
		root = doc.Body
	}
	return c.convert(root)
}

// unixLines makes every line end in LF.
func unixLines(text []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(text))
}

type converter struct {
	file    string
	anchors map[string]*node
}

func (c *converter) at(t *token.Token) position {
	if t == nil || t.Position == nil {
		return position{c.file, 1}
	}
	return position{c.file, t.Position.Line}
}

func (c *converter) parse(text string) (*ast.File, error) {
	tokens, depth := lexer.Tokenize(hideColons(text)), 0
	// The parser's memory grows with the square of the depth.
	for _, t := range tokens {
		switch t.Type {
		case token.SequenceStartType, token.MappingStartType:
			depth++
			if depth > maxDepth {
				return nil, c.at(t).errorf("brackets nest more than %d deep", maxDepth)
			}
		case token.SequenceEndType, token.MappingEndType:
			depth--
		}
	}
	// The parser loses whatever follows an empty document, so each run of markers becomes one.
	tokens = slices.DeleteFunc(tokens, func(t *token.Token) bool { return t.Type == token.CommentType })
	tokens = slices.CompactFunc(tokens, func(a, b *token.Token) bool { return a.Type == token.DocumentHeaderType && b.Type == a.Type })
	parsed, err := parser.Parse(tokens, 0, parser.AllowDuplicateMapKey())
	if syntax, ok := errors.AsType[yaml.Error](err); ok {
		where := c.at(syntax.GetToken())
		return nil, where.errorf("invalid YAML: %s%s", syntax.GetMessage(), syntaxHint(text, where.line))
	}
	if err != nil {
		return nil, c.at(nil).errorf("invalid YAML: %v", err)
	}
	return parsed, nil
}

// syntaxHint names the usual causes that the parser's message leaves obscure.
func syntaxHint(text string, number int) string {
	lines := strings.Split(text, "\n")
	switch line := lines[min(max(number, 1), len(lines))-1]; {
	case strings.HasPrefix(strings.TrimLeft(line, " "), "\t"):
		return "; indent with spaces, not tabs"
	case strings.ContainsRune(line, '\u00a0'):
		return "; the line has a no-break space, as text copied from a web page may"
	case strings.Contains(line, spec.KeyPlaceholder) || strings.Contains(line, "${"):
		return "; put text that has braces in quotes"
	}
	return ""
}

func (c *converter) convert(source ast.Node) (*node, error) {
	if source == nil {
		return &node{position: c.at(nil), size: 1}, nil
	}
	n := &node{position: c.at(source.GetToken()), size: 1}
	var err error
	switch source := source.(type) {
	case *ast.NullNode:
	case *ast.StringNode:
		n.kind, n.text = kindScalar, showColons(source.Value)
		n.quoted = source.Token.Type == token.SingleQuoteType || source.Token.Type == token.DoubleQuoteType
	case *ast.LiteralNode:
		n.kind, n.text, n.quoted = kindScalar, showColons(source.Value.Value), true
	case *ast.InfinityNode, *ast.NanNode:
		err = n.errorf("%s cannot be stored; use a finite number, or put it in quotes if it is text", source.GetToken().Value)
	case *ast.MappingKeyNode:
		return c.convert(source.Value)
	case *ast.TagNode:
		return c.tagged(source)
	case *ast.AnchorNode:
		n, err = c.convert(source.Value)
		c.anchors[source.Name.GetToken().Value] = n
	case *ast.AliasNode:
		name := source.Value.GetToken().Value
		if anchored, ok := c.anchors[name]; ok {
			return anchored, nil
		}
		err = n.errorf("*%s refers to no anchor &%s before it; if it is text, such as a glob, put it in quotes", name, name)
	case *ast.SequenceNode:
		err = c.list(n, source.Values)
	case *ast.MappingNode:
		err = c.mapping(n, source.Values)
	case *ast.MappingValueNode:
		err = c.mapping(n, []*ast.MappingValueNode{source})
	default:
		n.kind, n.text = kindScalar, source.GetToken().Value
	}
	if err != nil {
		return nil, err
	}
	if n.size > maxValues {
		return nil, n.errorf("this holds more than %d values", maxValues)
	}
	return n, nil
}

func (c *converter) tagged(source *ast.TagNode) (*node, error) {
	tag := showColons(source.Start.Value)
	if !slices.Contains([]string{"!!str", "!!int", "!!float", "!!bool", "!!null", "!!seq", "!!map"}, tag) {
		return nil, c.at(source.Start).errorf("the YAML tag %s is not supported; write the plain value", tag)
	}
	n, err := c.convert(source.Value)
	if err != nil {
		return nil, err
	}
	typed := *n
	typed.quoted = tag == "!!str"
	return &typed, nil
}

func (c *converter) list(n *node, values []ast.Node) error {
	n.kind = kindList
	for _, value := range values {
		item, err := c.convert(value)
		if err != nil {
			return err
		}
		n.items, n.size = append(n.items, item), n.size+item.size
	}
	return nil
}

func (c *converter) mapping(n *node, values []*ast.MappingValueNode) error {
	n.kind = kindMapping
	lines := map[string]int{}
	var merged []pair
	for _, source := range values {
		p, err := c.pair(source)
		if err != nil {
			return err
		}
		if first, twice := lines[p.key]; twice {
			return p.errorf("key %q is given twice; it is also on line %d", p.key, first)
		}
		lines[p.key], n.size = p.line, n.size+p.value.size
		if !source.Key.IsMergeKey() {
			n.pairs = append(n.pairs, p)
			continue
		}
		bases := p.value.items
		if p.value.kind != kindList {
			bases = []*node{p.value}
		}
		for _, base := range bases {
			if base.kind != kindMapping {
				return p.errorf("<< merges mappings, not %v", base)
			}
			merged = append(merged, base.pairs...)
		}
	}
	for _, p := range merged {
		if _, given := lines[p.key]; !given {
			n.pairs, lines[p.key] = append(n.pairs, p), p.line
		}
	}
	return nil
}

func (c *converter) pair(source *ast.MappingValueNode) (pair, error) {
	key, err := c.convert(source.Key)
	if err != nil {
		return pair{}, err
	}
	if key.kind != kindScalar {
		return pair{}, key.errorf("a key must be text, not %v", key)
	}
	value, err := c.convert(source.Value)
	if err != nil {
		return pair{}, err
	}
	// YAML reads {a: 0,5} as a: 0 and a second key, 5, with no value.
	if source.Start.Type != token.MappingValueType {
		return pair{}, key.errorf("%q has no value; put a space after a key's colon, a point in decimals, and quotes around text that has a comma", key.text)
	}
	return pair{position: key.position, key: key.text, value: value}, nil
}

// String describes the value for a message.
func (n *node) String() string {
	switch n.kind {
	case kindScalar:
		return fmt.Sprintf("%.60q", n.text)
	case kindList:
		return "a list"
	case kindMapping:
		return "a mapping"
	default:
		return "empty"
	}
}
