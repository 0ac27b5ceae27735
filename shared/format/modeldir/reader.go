package modeldir

import (
	"context"
	"fmt"
	"path"
	"reflect"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// Reader is the part of a runtime that reads folders. load.Runtime is the whole, and its comment has the life cycle.
type Reader interface {
	// Traits returns the same at every call.
	Traits() Traits
	// Recognize looks for a sign that a version is this runtime's. The zero Clue means that there is none.
	Recognize(b *Builder) Clue
	// Describe completes a version of this runtime. On entry b.Inputs and b.Outputs are what model.yaml declares,
	// if anything. It sets them to the whole signature, sets b.Entry, and may keep settings of its own in b.With.
	// What it puts in b.Batch, b.Instances, b.Parameters and b.Queue.Timeout are defaults, which model.yaml overrides. All of this goes
	// into the revision's digest, so equal folders must give equal results. A mistake in a key is a *spec.FieldError.
	Describe(ctx context.Context, b *Builder) error
}

// Traits is what a runtime declares about itself.
type Traits struct {
	// Name is the value of `runtime` in model.yaml, and is stored with each version.
	Name spec.Runtime
	// Services may host its models. The first is the default.
	Services []spec.Service
	// Entry names a file that makes its folder a model's, whatever else that holds. It may be empty.
	Entry string
	// Extensions, such as ".onnx", are those of files that make their folder a model's unless its subfolders are models.
	Extensions []string
	// Marks, if it is set, is Entry for files whose name alone does not tell. It is asked about each file that could be one.
	Marks func(path string) bool
	// Saved, if it is set, rates a file that may be a model or another model's data: Strong under the name that
	// models usually have, Weak under any other, and else 0. It counts only where the traits above find nothing.
	Saved func(path string) Strength
	// Keys are its own top-level keys of model.yaml, for Builder.Decode. They are refused for runtimes that do not list them.
	Keys []string
	// Sessions allows `streaming` and `sequence`, Reshapes allows `reshape`, and Concurrent allows `concurrency`.
	Sessions, Reshapes, Concurrent bool
	// TritonBackends are those whose models it serves. Describe then gets b.Entry, b.TritonConfig, and the config's tensors and batching.
	TritonBackends []TritonBackend
}

// Clue is a sign of a version's runtime. The strongest decides, and a tie is an error that asks for `runtime`.
type Clue struct {
	// Evidence is the file or key that was found.
	Evidence string
	Strength Strength
}

// Strength is how much a Clue counts beside others.
type Strength int

// The strengths, from the lowest.
const (
	// Fallback is for a file that decides only if no other runtime has anything to go by.
	Fallback Strength = iota + 1
	// Weak is for a file that may be another runtime's data.
	Weak
	// Layout is for a folder as a library lays it out, whose subfolders are that library's.
	Layout
	// Strong is for a key or an entry file.
	Strong
)

// Readers are the runtimes that a folder may use.
type Readers []Reader

// collect joins what pick takes from the traits of each, leaving out empty strings.
func (rs Readers) collect(pick func(Traits) []string) []string {
	var all []string
	for _, reader := range rs {
		all = append(all, pick(reader.Traits())...)
	}
	return slices.DeleteFunc(all, func(text string) bool { return text == "" })
}

// namesWhere lists the runtimes that have a trait.
func (rs Readers) namesWhere(has func(Traits) bool) []string {
	return rs.collect(func(t Traits) []string {
		if !has(t) {
			return nil
		}
		return []string{string(t.Name)}
	})
}

func (rs Readers) entries() []string {
	return rs.collect(func(t Traits) []string { return []string{t.Entry} })
}

func (rs Readers) keys() []string { return rs.collect(func(t Traits) []string { return t.Keys }) }

func (rs Readers) mark(path string) bool {
	return slices.ContainsFunc(rs, func(r Reader) bool {
		marks := r.Traits().Marks
		return marks != nil && marks(path)
	})
}

func (rs Readers) knowsExtension(file string) bool {
	return slices.ContainsFunc(rs, func(r Reader) bool { return slices.Contains(r.Traits().Extensions, strings.ToLower(path.Ext(file))) })
}

// decodeConfig reads the keys that this package knows, and passes over those that runtimes read for themselves.
func (rs Readers) decodeConfig(root *node, into *config) error {
	return decodeStruct(root, reflect.ValueOf(into).Elem(), nil, rs.keys()...)
}

// setRuntime takes the runtime that model.yaml names, or else the one with the strongest clue.
func (b *Builder) setRuntime() error {
	readers := b.draft.readers
	if named := string(b.config.Runtime); named != "" {
		names := readers.namesWhere(func(Traits) bool { return true })
		i := slices.Index(names, named)
		if i < 0 {
			return failf(at("runtime"), "%q is unknown; %s", named, suggest.Hint(named, names))
		}
		b.reader, b.Runtime = readers[i], b.config.Runtime
		return nil
	}
	var clues []string
	strongest := Fallback
	for _, reader := range slices.Backward(readers) {
		clue := reader.Recognize(b)
		if clue.Strength > strongest {
			strongest, clues = clue.Strength, nil
		}
		if clue.Strength == strongest {
			b.reader = reader
			clues = append(clues, fmt.Sprintf("%s suggests %s", clue.Evidence, reader.Traits().Name))
		}
	}
	switch len(clues) {
	case 0:
		return fmt.Errorf("there is nothing to run: add %s to the folder, or op or steps to %s", strings.Join(readers.entries(), " or "), configName)
	case 1:
		b.Runtime = b.reader.Traits().Name
		return nil
	}
	return fmt.Errorf("the runtime is ambiguous (%s); set runtime in %s", strings.Join(clues, ", "), configName)
}

// refuseForeignKeys refuses what the runtime would otherwise ignore.
func (b *Builder) refuseForeignKeys() error {
	for _, key := range b.draft.readers.keys() {
		p, found := b.doc.root.find(key)
		if !found || p.value.kind == kindNull || p.value.kind == kindScalar && p.value.text == "" {
			continue
		}
		if err := b.requireTrait(key, func(t Traits) bool { return slices.Contains(t.Keys, key) }); err != nil {
			return err
		}
	}
	return nil
}

// requireTrait refuses a key unless the version's runtime has a trait.
func (b *Builder) requireTrait(key string, has func(Traits) bool) error {
	if has(b.reader.Traits()) {
		return nil
	}
	return failf(at(key), "belongs to runtime %s, but the runtime is %s", strings.Join(b.draft.readers.namesWhere(has), " or "), b.Runtime)
}
