package node

import (
	"context"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/cache"
	"github.com/jetinfer/jetinfer/shared/serve/shadow"
	"github.com/jetinfer/jetinfer/shared/serve/transport"
)

// wrapTransport puts the shadows below the cache, so that only what a model has computed is copied. A command makes no copies, since it would not wait for them.
func (n *Node) wrapTransport(next transport.Transport, service spec.Service) (*cache.Cache, *shadow.Transport) {
	config := shadow.Config{Next: next, Catalog: n.Catalog, Reports: func() []status.Report {
		observer, err := n.Observer()
		if err != nil {
			return nil // Only a closed connection refuses a subscription.
		}
		return observer.Reports()
	}}
	if service != status.Command {
		config.Call = func(ctx context.Context, v *spec.Version, request infer.Request) (infer.Reply, error) {
			return n.Caller.Do(ctx, nil, v, request)
		}
	}
	shadows := shadow.New(config)
	answers := cache.New(shadows, func() (cache.State, bool) {
		current := n.Catalog.Current() // First, so that the state is at least as new.
		return n.Catalog.State(), current
	})
	n.closers = append(n.closers, answers.Close)
	return answers, shadows
}

// ReportRegistry says how far a gateway has followed the registry, until ctx ends. A push waits for that, so that no cache answers for what it has replaced.
func (n *Node) ReportRegistry(ctx context.Context) error {
	for {
		records, outdated := n.Catalog.Records()
		var sequence uint64
		for _, record := range records {
			sequence = max(sequence, record.Sequence())
		}
		n.Announcer.SetRegistry(sequence, nil)
		select {
		case <-outdated:
		case <-ctx.Done():
			return nil
		}
	}
}
