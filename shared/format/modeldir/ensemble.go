package modeldir

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/graph"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
)

// Ensemble is the Reader of graphs of other models.
type Ensemble struct{}

// Traits implements Reader.
func (Ensemble) Traits() Traits {
	return Traits{Name: spec.RuntimeEnsemble, Services: []spec.Service{spec.ServiceEnsemble}, Keys: []string{"steps", "admit"}, Reshapes: true}
}

// Recognize implements Reader.
func (Ensemble) Recognize(b *Builder) Clue {
	if b.config.Steps == nil {
		return Clue{}
	}
	return Clue{"steps", Strong}
}

// Describe checks the structure. The outputs wait until every model has been read.
func (Ensemble) Describe(_ context.Context, b *Builder) error {
	switch c := &b.config; {
	case c.Instances != nil && *c.Instances != 1:
		return failf(at("instances"), "does not apply to an ensemble, which runs many requests at once; set it on its steps' models")
	case c.Warmup != "":
		return failf(at("warmup"), "does not apply to an ensemble, which has nothing to load; set it on its steps' models")
	case c.wantsBatch():
		return failf(at("batch"), "does not apply to an ensemble; its steps' models batch for themselves")
	case c.Tasks.Timeout != nil:
		return failf(at("tasks", "timeout"), "does not apply to an ensemble, whose steps may wait in their queues; set it on the steps' models")
	case len(b.Inputs) == 0:
		return failf(at("inputs"), "must be declared for an ensemble, such as [{name: x, datatype: FP32, shape: [-1, 4]}]")
	}
	if err := requireComplete("inputs", b.Inputs); err != nil {
		return err
	}
	b.Ensemble = &spec.Ensemble{Steps: b.config.Steps, From: map[string]string{}, FitRows: b.doc.fromTriton("steps")}
	for i, output := range b.config.Outputs {
		if output.From == "" {
			return failf(at("outputs", strconv.Itoa(i)), "(%q) needs its source, such as from: step.output", output.Name)
		}
		b.Ensemble.From[output.Name] = output.From
	}
	_, err := graph.Link(b.Version)
	return cmp.Or(err, b.setAdmit())
}

// setAdmit leaves what is not given at zero, for the ensemble service to choose.
func (b *Builder) setAdmit() error {
	given := b.config.Admit
	if given == nil {
		return nil
	}
	var maxBytes byteSize
	err := cmp.Or(
		setWithin(&b.Ensemble.Admit.MaxRequests, given.MaxRequests, at("admit", "max_requests"), 1, maxCount),
		setWithin(&maxBytes, given.MaxBytes, at("admit", "max_bytes"), mebibyte, 1024*gibibyte),
	)
	b.Ensemble.Admit.MaxBytes = int64(maxBytes)
	return err
}

// brokenStepError marks an ensemble that cannot be checked because it calls a broken model.
type brokenStepError struct{ model *draft }

func (e *brokenStepError) Error() string {
	return fmt.Sprintf("the ensemble needs model %q, which cannot be served", e.model.name)
}

// finisher compiles each ensemble after those that it calls.
type finisher struct {
	drafts   map[string]*draft
	existing func(name string) (*spec.Model, bool)
	// started also ends the recursion at a cycle, which graph.Compile then reports.
	started map[*spec.Version]bool
	listed  map[*draft]bool
	order   []*draft
}

// finish compiles and seals every version, and returns the drafts with steps before their ensembles.
func finish(drafts []*draft, existing func(name string) (*spec.Model, bool)) []*draft {
	f := &finisher{drafts: map[string]*draft{}, existing: existing, started: map[*spec.Version]bool{}, listed: map[*draft]bool{}}
	for _, d := range drafts {
		f.drafts[d.name] = d
	}
	for _, d := range drafts {
		for i := 0; d.err == nil && i < len(d.Model.Versions); i++ {
			f.finishVersion(d, d.Model.Versions[i])
		}
	}
	for _, d := range drafts {
		f.list(d)
	}
	return f.order
}

// lookup prefers the folder's models, which are about to replace those in the mesh.
func (f *finisher) lookup(name string) (*spec.Model, bool) {
	if d, ok := f.drafts[name]; ok {
		return d.Model, d.err == nil
	}
	if f.existing == nil {
		return nil, false
	}
	return f.existing(name)
}

func (f *finisher) finishVersion(d *draft, v *spec.Version) {
	if f.started[v] {
		return
	}
	f.started[v] = true
	var err error
	if v.Ensemble != nil {
		err = f.compile(d, v)
	}
	if err == nil {
		err = v.Seal()
	}
	if d.err == nil {
		d.err = d.documents[v.Number].locate(err)
	}
}

func (f *finisher) compile(d *draft, v *spec.Version) error {
	for _, step := range v.ModelSteps() {
		if err := f.finishStep(step); err != nil {
			return err
		}
	}
	if f.inheritUnchecked(d, v) {
		return nil
	}
	g, err := graph.Compile(v, f.lookup)
	if err != nil {
		return err
	}
	for i, output := range g.Outputs {
		v.Outputs[i] = output.Info
	}
	f.inheritLabels(d, v, g)
	v.Ordered, v.Streaming = v.Ordered || g.Ordered, g.Streaming
	if g.Sequence {
		v.Sequence = &spec.Sequence{}
	}
	return cmp.Or(requireComplete("outputs", v.Outputs), refuseTaskKeys(v, d.documents[v.Number]))
}

func (f *finisher) finishStep(step spec.Step) error {
	d, local := f.drafts[step.Model]
	if !local {
		if _, ok := f.lookup(step.Model); ok {
			return nil
		}
		return f.unknownModel(step)
	}
	// graph.Compile reports a version that does not exist.
	versions, _ := graph.Targets(step, f.lookup)
	for _, v := range versions {
		f.finishVersion(d, v)
	}
	if d.err != nil {
		return &brokenStepError{d}
	}
	return nil
}

func (f *finisher) unknownModel(step spec.Step) error {
	hint := "put its folder beside this one and give the folder that holds both"
	if f.existing != nil {
		hint += ", or push it first"
	}
	if nearest, ok := suggest.Nearest(step.Model, slices.Sorted(maps.Keys(f.drafts))); ok {
		hint = fmt.Sprintf("did you mean %q? If not, %s", nearest, hint)
	}
	return &spec.FieldError{Path: at("steps", step.Name, "model"), Message: fmt.Sprintf("step %q: unknown model %q; %s", step.Name, step.Model, hint)}
}

func (f *finisher) list(d *draft) {
	if d == nil || f.listed[d] {
		return
	}
	f.listed[d] = true
	for i := 0; d.err == nil && i < len(d.Model.Versions); i++ {
		for _, step := range d.Model.Versions[i].ModelSteps() {
			f.list(f.drafts[step.Model])
		}
	}
	f.order = append(f.order, d)
}
