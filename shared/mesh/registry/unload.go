package registry

import (
	"context"
	"errors"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// switchTries is how often a load or an unload starts over because another write came between.
const switchTries = 5

// Unloaded is true for the models that an operator has unloaded. It must not be changed.
func (c *Catalog) Unloaded() map[string]bool { return c.current.Load().unloaded }

func unloadedNames(records map[string]Record) map[string]bool {
	names := map[string]bool{}
	for name, record := range records {
		if record.Unloaded {
			names[name] = true
		}
	}
	return names
}

// Load undoes Unload for a model and, if it is an ensemble, for its steps at any depth.
func (c *Catalog) Load(ctx context.Context, name string) error {
	return c.setUnloaded(ctx, name, false, func(records map[string]Record) []string { return withSteps(records, name) })
}

// Unload has the replicas drop a model, which keeps its files, queues and tasks. With dependents,
// an ensemble's steps go too, except those that an ensemble which stays loaded needs.
func (c *Catalog) Unload(ctx context.Context, name string, dependents bool) error {
	return c.setUnloaded(ctx, name, true, func(records map[string]Record) []string {
		if !dependents {
			return []string{name}
		}
		return withOwnSteps(records, name)
	})
}

// setUnloaded changes the chosen records in one write, and returns when this catalog shows it.
func (c *Catalog) setUnloaded(ctx context.Context, name string, unloaded bool, choose func(map[string]Record) []string) error {
	for range switchTries {
		if _, err := c.Model(ctx, name); err != nil {
			return err
		}
		records, err := c.All(ctx)
		if records == nil { // Otherwise the error is only about a damaged record, which is left out here as it is in the copy.
			return infer.Classify(err, infer.Unavailable)
		}
		chosen, changed := choose(records), map[string]Record{}
		for _, each := range chosen {
			if record := records[each]; record.Active != nil && record.Unloaded != unloaded {
				record.Unloaded = unloaded
				changed[each] = record
			}
		}
		switch err := c.PutAll(ctx, changed); {
		case errors.Is(err, ErrChanged):
			continue
		case err != nil:
			return infer.Classify(err, infer.Unavailable)
		}
		var sequence uint64
		for _, each := range chosen {
			sequence = max(sequence, records[each].sequence, changed[each].sequence)
		}
		return c.awaitWrite(ctx, chosen, sequence)
	}
	return infer.Errorf(infer.Conflict, "model %q %v", name, ErrChanged)
}

// awaitWrite returns when the copy has a write to one of the names, or all of them have been removed.
func (c *Catalog) awaitWrite(ctx context.Context, names []string, sequence uint64) error {
	for {
		current := c.current.Load()
		if slices.ContainsFunc(names, func(name string) bool { return current.records[name].sequence >= sequence || current.removed[name] }) {
			return nil
		}
		select {
		case <-current.replaced:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// withSteps lists the named models and their steps, at any depth.
func withSteps(records map[string]Record, names ...string) []string {
	for i := 0; i < len(names); i++ {
		for _, step := range stepsOf(records[names[i]].Active) {
			if !slices.Contains(names, step) {
				names = append(names, step)
			}
		}
	}
	return names
}

func stepsOf(model *spec.Model) (steps []string) {
	if model == nil {
		return nil
	}
	for _, v := range model.Versions {
		for _, step := range v.ModelSteps() {
			steps = append(steps, step.Model)
		}
	}
	return steps
}

// withOwnSteps is withSteps without the steps that other loaded ensembles need. One that needs the model itself cannot answer anyway.
func withOwnSteps(records map[string]Record, name string) []string {
	going := withSteps(records, name)
	var staying []string
	for other, record := range records {
		if !record.Unloaded && !slices.Contains(going, other) && !slices.Contains(withSteps(records, other), name) {
			staying = append(staying, other)
		}
	}
	needed := withSteps(records, staying...)
	return slices.DeleteFunc(going, func(each string) bool { return slices.Contains(needed, each) })
}
