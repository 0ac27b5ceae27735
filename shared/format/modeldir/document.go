package modeldir

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const maxConfigSize = 1 << 20

// document is the keys of one model.yaml, or of a version's laid over the top one's.
type document struct {
	root *node
	// origin is the file, or else the folder, that errors about no written key point to.
	origin string
	// version is named in errors when the model has several, since they share the top file.
	version int
}

// readDocument reads a layer's model.yaml, if it has one. Decoding it alone finds
// mistakes even in keys that every version overrides.
func readDocument(l layer, readers Readers) (document, config, error) {
	if l.config == nil {
		return document{root: &node{kind: kindMapping}, origin: l.dir}, config{}, nil
	}
	start := position{l.config.path, 1}
	data, err := readConfigFile(start.file)
	if err != nil {
		return document{}, config{}, err
	}
	root, err := parseYAML(start.file, data)
	if err != nil {
		return document{}, config{}, err
	}
	if root.kind != kindMapping && root.kind != kindNull {
		return document{}, config{}, root.errorf("expected keys with values, such as \"runtime: python\", but found %v", root)
	}
	doc := document{root: &node{position: start, kind: kindMapping, pairs: root.pairs}, origin: start.file}
	var c config
	err = readers.decodeConfig(doc.root, &c)
	return doc, c, doc.locate(err)
}

func readConfigFile(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxConfigSize+1))
	if len(data) > maxConfigSize {
		return nil, position{path, 1}.errorf("the file is larger than %v; keep data in files beside it", byteSize(maxConfigSize))
	}
	return data, err
}

// fromTriton reports whether a top-level key stands for fields of config.pbtxt.
func (d document) fromTriton(key string) bool {
	p, _ := d.root.find(key)
	return filepath.Base(p.file) == tritonName
}

// overriddenBy returns d with the top-level keys of own in place of its own.
func (d document) overriddenBy(own document) document {
	merged := *own.root
	merged.pairs = slices.Clone(own.root.pairs)
	for _, p := range d.root.pairs {
		if _, overridden := own.root.find(p.key); !overridden {
			merged.pairs = append(merged.pairs, p)
		}
	}
	if merged.file == "" && d.root.file != "" {
		merged.position, own.origin = d.root.position, d.origin
	}
	return document{root: &merged, origin: own.origin}
}

// locate starts err with a file and line: for a *spec.FieldError, those of its
// key, or of the nearest key above it that is written.
func (d document) locate(err error) error {
	if err == nil {
		return nil
	}
	where := d.root.position
	if field, ok := errors.AsType[*spec.FieldError](err); ok {
		n := d.root
		for _, step := range field.Path {
			if p, ok := n.find(step); ok {
				n, where = p.value, p.position
			} else if i, err := strconv.Atoi(step); err == nil && i >= 0 && i < len(n.items) {
				n, where = n.items[i], n.items[i].position
			} else {
				break
			}
		}
	}
	prefix := d.origin
	if where.file != "" {
		prefix = fmt.Sprintf("%s:%d", where.file, where.line)
	}
	if d.version != 0 {
		prefix += fmt.Sprintf(": version %d", d.version)
	}
	return fmt.Errorf("%s: %w", prefix, err)
}

// at is the path of a key.
func at(keys ...string) []string { return keys }

func below(path []string, keys ...string) []string { return slices.Concat(path, keys) }

// label writes a path as in inputs[0].shape.
func label(path []string) string {
	var text strings.Builder
	for i, key := range path {
		switch {
		case i == 0:
			text.WriteString(key)
		case digitsPattern.MatchString(key):
			text.WriteString("[" + key + "]")
		default:
			text.WriteString("." + key)
		}
	}
	return text.String()
}

// failf makes an error whose sentence has the key as its subject.
func failf(path []string, format string, args ...any) error {
	return &spec.FieldError{Path: path, Message: label(path) + " " + fmt.Sprintf(format, args...)}
}
