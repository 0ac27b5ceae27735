package onnxfile

import (
	"cmp"
	"encoding/json"
	"os"

	"google.golang.org/protobuf/encoding/protowire"
)

// The operator that stands in for StringNormalizer, and its one attribute, which holds a Normalizer as JSON.
const (
	NormalizerDomain   = "jetinfer"
	NormalizerOperator = "StringNormalizer"
	NormalizerSettings = "settings"
)

// Normalizer has the attributes of a StringNormalizer node.
type Normalizer struct {
	// Action is LOWER, UPPER or NONE.
	Action        string
	CaseSensitive bool
	Locale        string
	Stopwords     []string
}

// place is a kind of message that may hold nodes.
type place int

const (
	nowhere place = iota
	inModel
	inFunction
	inGraph
	inNode
	inAttribute
)

// inner says which fields of each place are places themselves.
var inner = map[place]map[protowire.Number]place{
	inModel:     {modelGraph: inGraph, modelFunction: inFunction},
	inFunction:  {functionNode: inNode},
	inGraph:     {graphNode: inNode},
	inNode:      {nodeAttribute: inAttribute},
	inAttribute: {attributeGraph: inGraph, attributeGraphs: inGraph},
}

// isNormalizer leaves out a node whose attributes come from the caller of its function, and one whose locale is built into every C library.
func isNormalizer(node field) bool {
	if !node.get(nodeOpType).is(NormalizerOperator) || readDomain(node.get(nodeDomain)) != "" {
		return false
	}
	for attribute := range node.all(nodeAttribute) {
		_, refers := attribute.find(attributeReference)
		value := attribute.get(attributeString)
		if refers || attribute.get(attributeName).is("locale") && (value.is("C") || value.is("POSIX")) {
			return false
		}
	}
	return true
}

func holdsNormalizer(message field, at place) bool {
	if at == inNode && isNormalizer(message) {
		return true
	}
	for f := range message.fields() {
		if next := inner[at][f.number]; next != nowhere && holdsNormalizer(f, next) {
			return true
		}
	}
	return false
}

// CopyWithoutLocales writes a copy of an ONNX file whose StringNormalizer nodes are in NormalizerDomain.
//
// ONNX Runtime's own operator changes case with a locale of the host, en_US.UTF-8 unless the node names another, and
// refuses to load if that is not installed, as in most containers. scikit-learn's text vectorizers all export that operator.
func CopyWithoutLocales(from, to string) error {
	var content []byte
	err := Inspect(from, func(file File) error {
		content = rewrite(nil, file.message, inModel)
		return nil
	})
	if err != nil {
		return err
	}
	return os.WriteFile(to, content, 0o600)
}

// rewrite appends the fields of a message, with each StringNormalizer in it replaced.
func rewrite(out []byte, message field, at place) []byte {
	replaced := at == inNode && isNormalizer(message)
	start := message.start
	for f := range message.fields() {
		switch next := inner[at][f.number]; {
		case replaced && (f.number == nodeDomain || f.number == nodeAttribute):
		case next != nowhere && holdsNormalizer(f, next):
			out = appendBytes(out, f.number, rewrite(nil, f, next))
		default:
			for ; start < f.end; start += windowSize {
				out = append(out, f.source.peek(start, min(start+windowSize, f.end))...)
			}
		}
		start = f.end
	}
	opset := appendNumber(appendBytes(nil, opsetDomain, []byte(NormalizerDomain)), opsetVersion, 1)
	switch {
	case replaced:
		return appendBytes(appendBytes(out, nodeDomain, []byte(NormalizerDomain)), nodeAttribute, settingsOf(message))
	case at == inModel:
		return appendBytes(out, modelOpset, opset)
	case at == inFunction:
		return appendBytes(out, functionOpset, opset)
	}
	return out
}

func settingsOf(node field) (attribute []byte) {
	attributes := readAttributes(node, nodeAttribute)
	get := func(name string) Attribute { return cmp.Or(attributes[name], Attribute{field{source: node.source}}) }
	settings, _ := json.Marshal(Normalizer{ // Strings and a boolean always encode.
		Action: cmp.Or(get("case_change_action").Text(), "NONE"), CaseSensitive: get("is_case_sensitive").Int() != 0,
		Locale: get("locale").Text(), Stopwords: get("stopwords").message.texts(attributeStrings),
	})
	return textAttribute(NormalizerSettings, settings)
}

func appendBytes(out []byte, number protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, number, protowire.BytesType), value)
}

func appendNumber(out []byte, number protowire.Number, value uint64) []byte {
	return protowire.AppendVarint(protowire.AppendTag(out, number, protowire.VarintType), value)
}
