package triton

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// reader takes typed values from fields and keeps the first mistake. A nil field is an empty message.
type reader struct{ err error }

func (r *reader) fail(at *field, format string, args ...any) {
	if r.err == nil {
		r.err = &Error{at.line, fmt.Sprintf(format, args...)}
	}
}

// all returns the values of a repeated field.
func (r *reader) all(parent *field, name string) (found []*field) {
	if parent == nil {
		return nil
	}
	if parent.literal != "" {
		r.fail(parent, "%s needs fields in braces, not %.60s", parent.name, parent.literal)
	}
	for _, f := range parent.fields {
		if f.name == name {
			f.used, found = true, append(found, f)
		}
	}
	return found
}

// one returns a field that is not repeated, or nil.
func (r *reader) one(parent *field, name string) *field {
	found := r.all(parent, name)
	if len(found) == 0 {
		return nil
	}
	if len(found) > 1 {
		r.fail(found[1], "%s is given twice; it is also on line %d", name, found[0].line)
	}
	return found[0]
}

func (r *reader) literal(f *field, wrapper proto.Message, expected string) {
	if f != nil && prototext.Unmarshal([]byte("value:"+f.literal), wrapper) != nil {
		r.fail(f, "%s must be %s, not %s", f.name, expected, f.describe())
	}
}

func (r *reader) text(parent *field, name string) string {
	var value wrapperspb.StringValue
	r.literal(r.one(parent, name), &value, "text in quotes")
	return value.GetValue()
}

func (r *reader) flag(parent *field, name string) bool {
	var value wrapperspb.BoolValue
	r.literal(r.one(parent, name), &value, "true or false")
	return value.GetValue()
}

// number is 0 for a field that is absent.
func (r *reader) number(f *field, least, most int64) int {
	var value wrapperspb.Int64Value
	r.literal(f, &value, "a whole number")
	if f != nil && (value.GetValue() < least || value.GetValue() > most) {
		r.fail(f, "%s is %d; it must be from %d to %d", f.name, value.GetValue(), least, most)
	}
	return int(value.GetValue())
}

// enum returns the index of the name, which is also the number that may stand for it.
func (r *reader) enum(parent *field, name string, names ...string) int {
	f := r.one(parent, name)
	if f == nil {
		return 0
	}
	if index := slices.Index(names, f.literal); index >= 0 {
		return index
	}
	if index, err := strconv.Atoi(f.literal); err == nil && index >= 0 && index < len(names) {
		return index
	}
	r.fail(f, "%s cannot be %s; %s", name, f.describe(), suggest.Hint(f.literal, names))
	return 0
}

func (f *field) describe() string {
	if f.literal == "" {
		return "fields in braces"
	}
	return fmt.Sprintf("%.60s", f.literal)
}

// isDefault reports whether the field says no more than its absence would. Generated files are full of those.
func (f *field) isDefault() bool {
	return slices.Contains([]string{"", "0", "false", "False", `""`, "''", "PRIORITY_DEFAULT"}, f.literal) && len(f.fields) == 0
}

// unused lists the paths of the fields that had no effect, each once.
func unused(root *field) []string {
	var paths []string
	var visit func(parent *field, trail []string)
	visit = func(parent *field, trail []string) {
		for _, f := range parent.fields {
			if path := append(slices.Clip(trail), f.name); f.used {
				visit(f, path)
			} else if !f.isDefault() {
				paths = append(paths, strings.Join(path, "."))
			}
		}
	}
	visit(root, nil)
	slices.Sort(paths)
	return slices.Compact(paths)
}
