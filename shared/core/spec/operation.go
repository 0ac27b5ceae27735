package spec

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"slices"
)

// Operation is the options of one built-in preprocessing operation: a pointer to
// a struct whose JSON keys are those allowed under `with`.
type Operation interface {
	// Complete checks the options and fills in their defaults. On entry v.Inputs
	// and v.Outputs hold what model.yaml declared, if anything; Complete sets them
	// to the operation's signature, and v.Batch and v.Instances to its defaults.
	// files is the version's folder. A mistake in a key is a *FieldError.
	Complete(v *Version, files fs.FS) error
}

var operations = map[string]func() Operation{
	"classify": func() Operation { return new(ClassifyOptions) },
	"http":     func() Operation { return new(HTTPOptions) },
	"image":    func() Operation { return new(ImageOptions) },
	"pool":     func() Operation { return new(PoolOptions) },
	"tokenize": func() Operation { return new(TokenizeOptions) },
}

// OperationNames lists the values that `op` may have.
func OperationNames() []string { return slices.Sorted(maps.Keys(operations)) }

// NewOperation returns the empty options of the named operation.
func NewOperation(name string) (Operation, bool) {
	create, ok := operations[name]
	if !ok {
		return nil, false
	}
	return create(), true
}

// Operation decodes the completed options of a version whose runtime is preprocess.
func (v *Version) Operation() (Operation, error) {
	op, ok := NewOperation(v.Op)
	if !ok {
		return nil, fmt.Errorf("%v uses operation %q, which this jetinfer does not know", v, v.Op)
	}
	if err := json.Unmarshal(v.With, op); err != nil {
		return nil, fmt.Errorf("reading the options of %v: %w", v, err)
	}
	return op, nil
}
