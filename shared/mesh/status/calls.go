package status

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Calls is what a model's own code calls in one process. Nothing declares that, so it is known only from what the code has done.
type Calls struct {
	mu sync.Mutex // guards the rest
	// named counts the loaded revisions that have named each model.
	named map[string]int
	// waiting counts, for each model, the calls that have had no response yet, and held the runs that have such a call.
	waiting map[string]int
	held    int
}

// Name counts a revision that calls a model, or with -1 one that has been unloaded.
func (c *Calls) Name(model string, change int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.named = adjust(c.named, model, change)
}

// Wait changes the counts of calls that wait for a model, and of runs that wait for any.
func (c *Calls) Wait(model string, calls, runs int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waiting, c.held = adjust(c.waiting, model, calls), c.held+runs
}

// Named lists the models, sorted.
func (c *Calls) Named() []string { return c.read().Calls }

func adjust(counts map[string]int, key string, change int) map[string]int {
	if counts == nil {
		counts = map[string]int{}
	}
	counts[key] += change
	if counts[key] == 0 {
		delete(counts, key)
	}
	return counts
}

// CallsReport is a reading of Calls.
type CallsReport struct {
	Calls []string `json:"calls,omitempty"`
	// Awaits are the models that HeldRuns of the model's runs are waiting for.
	Awaits   []string `json:"awaits,omitempty"`
	HeldRuns int      `json:"held_runs,omitempty"`
}

func (c *Calls) read() CallsReport {
	c.mu.Lock()
	defer c.mu.Unlock()
	return CallsReport{Calls: slices.Sorted(maps.Keys(c.named)), Awaits: slices.Sorted(maps.Keys(c.waiting)), HeldRuns: c.held}
}

// CallGraph joins what reports say of models' own calls with the steps of ensembles.
type CallGraph struct {
	Reports []Report
	Lookup  func(name string) (*spec.Model, bool)
}

// steps is empty for a model that is no ensemble.
func (g CallGraph) steps(model string) (steps []string) {
	if m, ok := g.Lookup(model); ok {
		for _, v := range m.Versions {
			for _, step := range v.ModelSteps() {
				steps = append(steps, step.Model)
			}
		}
	}
	return steps
}

// Callees lists the models that one calls directly, some of them twice.
func (g CallGraph) Callees(model string) []string {
	callees := g.steps(model)
	for _, report := range g.Reports {
		callees = append(callees, report.Models[model].Calls...)
	}
	return callees
}

// Reached lists a model and all that a call of it can lead to.
func (g CallGraph) Reached(model string) []string { return closure([]string{model}, g.Callees) }

// awaited lists the models that one is waiting for now. For an ensemble those are the steps that anybody waits for.
func (g CallGraph) awaited(model string) []string {
	awaited := slices.DeleteFunc(g.steps(model), func(step string) bool {
		return !slices.ContainsFunc(g.Reports, func(r Report) bool { return r.Models[step].InFlight > 0 })
	})
	for _, report := range g.Reports {
		awaited = append(awaited, report.Models[model].Awaits...)
	}
	return awaited
}

// closure lists the models from which it starts and all that they lead to, nearest first.
func closure(from []string, next func(string) []string) []string {
	found := slices.Clone(from)
	for i := 0; i < len(found); i++ {
		for _, model := range next(found[i]) {
			if !slices.Contains(found, model) {
				found = append(found, model)
			}
		}
	}
	return found
}

// Places is how many runs of a model the mesh can have in progress, and held is how many of them wait for a call.
func (g CallGraph) Places(model string) (places, held int) {
	for _, report := range g.Reports {
		if report.Serves(model, 0) {
			places, held = places+report.Models[model].Places, held+report.Models[model].HeldRuns
		}
	}
	return places, held
}

// Deadlock says why a call of a model will never begin, and is empty if it may. Reports are not taken
// at one moment, so only an answer that stays the same for some seconds can be trusted.
//
// That is so if it leads to a model which needs a GPU that its callers hold, or if every place of every model that it leads to is taken
// by a run that is itself waiting. Those can then only be waiting for each other.
func (g CallGraph) Deadlock(model string) string {
	involved, stuck := closure([]string{model}, g.awaited), true
	for _, each := range involved {
		if holder := g.gpuHolder(each); holder != "" {
			return fmt.Sprintf("model %q needs a GPU that %q holds while it waits for that model; give them a GPU each, "+
				"declare `gpu.memory` so that both fit, or chain them in an ensemble, which lets them take turns", each, holder)
		}
		places, held := g.Places(each)
		full := places > 0 && held >= places || len(g.steps(each)) > 0
		stuck = stuck && full && len(g.awaited(each)) > 0
	}
	if !stuck {
		return ""
	}
	slices.Sort(involved)
	return fmt.Sprintf("the calls wait for each other, since every place of %s is taken by a request that waits for one; "+
		"raise `concurrency` or `instances`, or break the cycle", strings.Join(involved, " and "))
}

// gpuHolder names a model that keeps this one from every GPU that it could have, and cannot leave before this one has answered.
func (g CallGraph) gpuHolder(model string) (name string) {
	m, ok := g.Lookup(model)
	if !ok {
		return ""
	}
	v := m.Defaults()[0]
	for _, report := range g.Reports {
		if v.GPU == nil || !report.Hosts(v) {
			continue
		}
		if slices.ContainsFunc(report.Models[model].Revisions, func(r Revision) bool { return r.Device != "" }) {
			return ""
		}
		for _, gpu := range report.GPUs {
			holder, free := g.pinned(gpu, model)
			if holder == "" && gpu.MemoryTotal >= v.GPU.Memory || !v.GPU.Exclusive && free >= v.GPU.Memory {
				return ""
			}
			if holder != "" {
				name = holder
			}
		}
	}
	return name
}

// pinned names one of a device's holders that wait for a model, and says how much memory those leave.
func (g CallGraph) pinned(gpu GPU, model string) (name string, free int64) {
	free = gpu.MemoryTotal
	for _, holder := range gpu.Holders {
		i := slices.IndexFunc(g.Reports, func(r Report) bool { return r.ID == holder.Replica })
		if i >= 0 && slices.Contains(closure(g.Reports[i].Models[holder.Model].Awaits, g.awaited), model) {
			name, free = holder.Model, free-holder.Reserved
		}
	}
	return name, free
}
