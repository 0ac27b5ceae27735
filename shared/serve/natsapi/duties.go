package natsapi

import (
	"context"
	"maps"
)

// duty is standing work for one model: its intake, or seeking to be its ordered door.
type duty struct {
	model string
	order bool
}

// runDuties keeps the duties of the models that the door is open for running, until it closes.
func (d *Door) runDuties() {
	running := map[duty]context.CancelFunc{}
	for {
		records, outdated := d.node.Catalog.Records()
		wanted := map[duty]bool{}
		for name, record := range records {
			if record.Active != nil && d.isOpen(name) {
				wanted[duty{model: name}] = true
				wanted[duty{model: name, order: true}] = record.Active.KeepsOrder()
			}
		}
		maps.DeleteFunc(running, func(key duty, stop context.CancelFunc) bool {
			if !wanted[key] {
				stop()
			}
			return !wanted[key]
		})
		for key, want := range wanted {
			if want && running[key] == nil {
				running[key] = d.start(key)
			}
		}
		select {
		case <-outdated:
		case <-d.changed:
		case <-d.closing.Done():
			return
		}
	}
}

func (d *Door) start(key duty) context.CancelFunc {
	ctx, stop := context.WithCancel(d.closing)
	d.busy.Go(func() {
		if key.order {
			d.competeForOrder(ctx, key.model)
		} else if err := d.runIntake(ctx, key.model); err != nil {
			d.node.Log.Error("cannot take in enqueued messages", "model", key.model, "error", err)
		}
	})
	return stop
}
