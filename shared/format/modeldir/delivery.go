package modeldir

import (
	"cmp"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	defaultSequenceIdle = time.Minute
	defaultMaxOpen      = 1000
	mostOpen            = 1_000_000
	maxConcurrency      = 4096
)

// sequenceConfig is true, false or the limits.
type sequenceConfig struct {
	enabled bool
	limits  struct {
		Idle    *time.Duration `json:"idle"`
		MaxOpen *int           `json:"max_open"`
	}
}

func (s *sequenceConfig) decodeNode(n *node, path []string) (err error) {
	s.enabled, err = decodeSwitch(n, &s.limits, path, "{idle: 60s}")
	return err
}

// setDelivery reads ordered, streaming and sequence. An ensemble adds its steps' when it is compiled.
func (b *Builder) setDelivery() error {
	c := b.config
	b.Ordered, b.Streaming = c.Ordered, c.Streaming
	if c.Sequence.enabled {
		b.Sequence = &spec.Sequence{Idle: defaultSequenceIdle, MaxOpen: defaultMaxOpen}
		if err := cmp.Or(
			setWithin(&b.Sequence.Idle, c.Sequence.limits.Idle, at("sequence", "idle"), time.Millisecond, day),
			setWithin(&b.Sequence.MaxOpen, c.Sequence.limits.MaxOpen, at("sequence", "max_open"), 1, mostOpen),
		); err != nil {
			return err
		}
	}
	switch {
	case b.onnxSequence != nil && b.Sequence == nil:
		return failf(at("sequence"), "cannot be turned off, since %s has control inputs or state", tritonName)
	case !b.RunsOnce():
		return nil
	case b.Runtime == spec.RuntimeEnsemble:
		return failf(at(deliveryKey(b.Version)), "is not declared for an ensemble, which takes it from its steps' models")
	}
	if err := b.requireTrait(deliveryKey(b.Version), func(t Traits) bool { return t.Sessions }); err != nil && (b.onnxSequence == nil || b.Streaming) {
		return err
	}
	switch {
	case c.wantsBatch():
		return failf(at("batch"), "cannot be declared with %s, where each request runs alone", deliveryKey(b.Version))
	case b.Sequence != nil && c.Warmup != "":
		return failf(at("warmup"), "cannot be declared with sequence, since it would belong to none")
	}
	return refuseTaskKeys(b.Version, b.doc)
}

// setConcurrency leaves 0 if the key is absent, since the default depends on the model's code.
func (b *Builder) setConcurrency() error {
	given := b.config.Concurrency
	if given == nil {
		return nil
	}
	if err := b.requireTrait("concurrency", func(t Traits) bool { return t.Concurrent }); err != nil {
		return err
	}
	if b.Sequence != nil && *given > 1 {
		return failf(at("concurrency"), "is %d, but an instance with sequence runs one request at a time; raise instances instead", *given)
	}
	return setWithin(&b.Concurrency, given, at("concurrency"), 1, maxConcurrency)
}

func refuseTaskKeys(v *spec.Version, doc document) error {
	if tasks, ok := doc.root.find("tasks"); ok && len(tasks.value.pairs) > 0 && v.RunsOnce() {
		return failf(at("tasks"), "does not apply to a %s model, which refuses tasks", deliveryKey(v))
	}
	return nil
}

// deliveryKey names the reason why a version's requests run only once.
func deliveryKey(v *spec.Version) string {
	if v.Streaming {
		return "streaming"
	}
	return "sequence"
}
