package triton

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// cpuInstances is Triton's count for an ONNX model on the CPU that gives none.
const cpuInstances = 2

func (r *reader) versions(policy *field) VersionPolicy {
	latest, all, specific := r.one(policy, "latest"), r.one(policy, "all"), r.one(policy, "specific")
	if given := slices.DeleteFunc([]*field{latest, all, specific}, func(f *field) bool { return f == nil }); len(given) > 1 {
		r.fail(policy, "version_policy has both %s and %s; keep one", given[0].name, given[1].name)
	}
	switch {
	case all != nil:
		return VersionPolicy{All: true}
	case specific == nil:
		return VersionPolicy{Latest: max(1, r.number(r.one(latest, "num_versions"), 1, math.MaxUint32))}
	}
	var numbers []int
	for _, f := range r.all(specific, "versions") {
		numbers = append(numbers, r.number(f, 1, math.MaxInt64))
	}
	if len(numbers) == 0 {
		r.fail(specific, "specific names no version; give some, as in {versions: [1, 2]}")
	}
	slices.Sort(numbers)
	return VersionPolicy{Specific: slices.Compact(numbers)}
}

func (r *reader) queue(batching *field) Queue {
	microseconds := func(parent *field, name string) time.Duration {
		return time.Duration(min(r.number(r.one(parent, name), 0, math.MaxInt64), math.MaxInt64/1000)) * time.Microsecond
	}
	policy := r.one(batching, "default_queue_policy")
	queue := Queue{
		Given:   batching != nil,
		Delay:   microseconds(batching, "max_queue_delay_microseconds"),
		MaxSize: r.number(r.one(policy, "max_queue_size"), 0, math.MaxUint32),
		Ordered: r.flag(batching, "preserve_ordering"),
	}
	levels, standard := r.one(batching, "priority_levels"), r.one(batching, "default_priority_level")
	queue.Levels = r.number(levels, 0, math.MaxInt64)
	if queue.Levels > 0 {
		queue.DefaultLevel = r.number(standard, 0, math.MaxInt64)
	}
	if queue.Levels > 0 && (queue.DefaultLevel < 1 || queue.DefaultLevel > queue.Levels) {
		r.fail(cmp.Or(standard, levels), "with priority_levels %d, default_priority_level must be from 1 to %[1]d", queue.Levels)
	}
	// With DELAY a request that is late still runs, so its timeout is no deadline.
	if r.enum(policy, "timeout_action", "REJECT", "DELAY") == 0 {
		queue.Timeout = microseconds(policy, "default_timeout_microseconds")
	}
	return queue
}

// instances adds up the groups of one kind, since a version runs either on a GPU or on the CPU.
func (r *reader) instances(c *Config) {
	kinds, usual := enums["kind"], 1
	if c.Served.Name == "" {
		usual = cpuInstances
	}
	var cpuGroups []*field
	onCPU, onGPU := 0, 0
	for _, group := range r.all(c.root, "instance_group") {
		r.text(group, "name") // only a label
		count := r.number(r.one(group, "count"), 0, maxInstances)
		switch kind := kinds[r.enum(group, "kind", kinds...)]; {
		case r.flag(group, "passive"):
			r.one(group, "passive").used = false
		case kind == "KIND_CPU":
			onCPU, cpuGroups = onCPU+cmp.Or(count, usual), append(cpuGroups, group)
		default:
			onGPU, c.NamesGPU = onGPU+max(count, 1), c.NamesGPU || kind != "KIND_AUTO"
		}
	}
	if onGPU == 0 && onCPU > 0 {
		c.Instances = onCPU
		return
	}
	for _, group := range cpuGroups {
		group.name, group.used = "instance_group (KIND_CPU beside a GPU group)", false
	}
	c.Instances, c.GPU = max(onGPU, 1), true
}

func (r *reader) steps(root *field) (steps []Step) {
	for _, f := range r.all(r.one(root, "ensemble_scheduling"), "step") {
		step := Step{
			Line:    f.line,
			Model:   r.text(f, "model_name"),
			Version: max(0, r.number(r.one(f, "model_version"), -1, math.MaxInt64)),
			Inputs:  r.links(f, "input_map"),
			Outputs: r.links(f, "output_map"),
		}
		if step.Model == "" {
			r.fail(f, "a step needs a model_name")
		}
		steps = append(steps, step)
	}
	if len(steps) == 0 {
		r.fail(root, "an ensemble needs ensemble_scheduling with at least one step")
	}
	return steps
}

// links reads a map, in which the last entry for a key wins.
func (r *reader) links(step *field, name string) (links []Link) {
	index := map[string]int{}
	for _, entry := range r.all(step, name) {
		link := Link{Line: entry.line, Model: r.text(entry, "key"), Ensemble: r.text(entry, "value")}
		if link.Model == "" || link.Ensemble == "" {
			r.fail(entry, "%s needs a key, which is the model's tensor, and a value, which is the ensemble's", name)
		}
		if i, seen := index[link.Model]; seen {
			links[i] = link
		} else {
			index[link.Model], links = len(links), append(links, link)
		}
	}
	return links
}
