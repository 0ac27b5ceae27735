package natsapi

import (
	"context"
	"maps"
)

// duty is standing work for one model: its intake, or seeking to be its ordered server.
type duty struct {
	model string
	order bool
}

// runDuties keeps the duties of the models that the server is open for running, until it closes.
func (s *Server) runDuties() {
	running := map[duty]context.CancelFunc{}
	for {
		records, outdated := s.node.Catalog.Records()
		wanted := map[duty]bool{}
		for name, record := range records {
			if record.Active != nil && s.isOpen(name) {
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
				running[key] = s.start(key)
			}
		}
		select {
		case <-outdated:
		case <-s.changed:
		case <-s.closing.Done():
			return
		}
	}
}

func (s *Server) start(key duty) context.CancelFunc {
	ctx, stop := context.WithCancel(s.closing)
	s.busy.Go(func() {
		if key.order {
			s.competeForOrder(ctx, key.model)
		} else if err := s.runIntake(ctx, key.model); err != nil {
			s.node.Log.Error("cannot take in enqueued messages", "model", key.model, "error", err)
		}
	})
	return stop
}
