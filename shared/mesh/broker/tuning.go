package broker

import (
	"cmp"
	"time"

	"github.com/nats-io/nats-server/v2/server"
)

// tuneForFaults shortens the server's defaults, which are minutes, where its file says nothing.
func tuneForFaults(options *server.Options) {
	// A frozen process takes its share of NATS callers until its connection is dropped.
	options.PingInterval = cmp.Or(options.PingInterval, 10*time.Second)
	if options.Cluster.Port == 0 {
		return
	}
	options.Cluster.PingInterval = cmp.Or(options.Cluster.PingInterval, 3*time.Second)
	options.Cluster.MaxPingsOut = cmp.Or(options.Cluster.MaxPingsOut, 3)
	if options.LameDuckDuration == 0 && options.LameDuckGracePeriod == 0 {
		options.LameDuckDuration, options.LameDuckGracePeriod = 500*time.Millisecond, 100*time.Millisecond
	}
}
