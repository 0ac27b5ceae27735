package modeldir

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// Operation is the Reader of the built-in preprocessing operations.
type Operation struct{}

// Traits implements Reader.
func (Operation) Traits() Traits {
	return Traits{Name: spec.RuntimePreprocess, Services: []spec.Service{spec.ServicePreprocess}, Keys: []string{"op", "with"}}
}

// Recognize implements Reader.
func (Operation) Recognize(b *Builder) Clue {
	if b.config.Op == "" {
		return Clue{}
	}
	return Clue{"op", Strong}
}

// Describe implements Reader.
func (Operation) Describe(_ context.Context, b *Builder) error {
	b.Op = b.config.Op
	if b.Op == "" {
		return failf(at("runtime"), "is preprocess, which needs an op: %s; for your own code use runtime: python with service: preprocess",
			strings.Join(spec.OperationNames(), ", "))
	}
	op, ok := spec.NewOperation(b.Op)
	if !ok {
		return failf(at("op"), "%q is unknown; %s", b.Op, suggest.Hint(b.Op, spec.OperationNames()))
	}
	if err := b.Decode("with", op); err != nil {
		return err
	}
	if err := b.RequireCompleteSignature(); err != nil {
		return err
	}
	if err := op.Complete(b.Version, b.Dir); err != nil {
		return err
	}
	if b.Batch == nil && b.config.wantsBatch() {
		return failf(at("batch"), "cannot be declared: op %s, with these options, must get each request whole", b.Op)
	}
	options, err := json.Marshal(op)
	if err != nil {
		return failf(at("with"), "cannot be stored: %v", err)
	}
	b.With = options
	return nil
}
