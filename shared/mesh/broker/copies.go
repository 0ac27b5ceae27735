package broker

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// MaxCopies is the most that JetStream keeps of a stream.
	MaxCopies = 5
	// ClusterCopies is the fewest that outlast the loss of a server.
	ClusterCopies = 3
	// copyPatience bounds the wait for new copies to catch up. They go on without anyone waiting.
	copyPatience = 10 * time.Minute
)

// Copies is how many copies the mesh keeps of each stream. The registry's bucket is the
// record of that, so that any process can make a stream again without having been told.
func Copies(ctx context.Context, js jetstream.JetStream) (int, error) {
	stream, err := js.Stream(ctx, wire.ModelsStream)
	if errors.Is(err, jetstream.ErrStreamNotFound) {
		return 1, nil
	}
	if err != nil {
		return 0, fmt.Errorf("reading stream %s: %w", wire.ModelsStream, err)
	}
	return stream.CachedInfo().Config.Replicas, nil
}

// OpenModels opens the registry's bucket, and so begins a mesh if there is none. That gets the given number of
// copies. With 0 it gets three on a cluster that has the servers for them, and one on a smaller cluster or a single server.
func (c *Conn) OpenModels(ctx context.Context, copies int) (jetstream.KeyValue, error) {
	config := wire.ModelsBucket()
	config.Replicas = max(copies, 1)
	if copies != 0 || !c.clustered {
		return OpenKeyValue(ctx, c.JS, config)
	}
	config.Replicas = ClusterCopies
	bucket, err := OpenKeyValue(ctx, c.JS, config)
	// A single server behind a leaf node, and an account that may keep only one copy, look like any cluster until now.
	if _, never := errors.AsType[copiesError](err); never {
		config.Replicas = 1
		return OpenKeyValue(ctx, c.JS, config)
	}
	// A server that has never joined is unknown to the others. If the user has named it, it is only late.
	if !hasCode(err, codeNoPeers) || Full(err) || ctx.Err() != nil || knownServers(c.NATS) >= ClusterCopies {
		return bucket, err
	}
	c.log.Warn("the cluster has fewer than three servers, so the mesh keeps one copy; once it has three, push with --replicas 3")
	config.Replicas = 1
	return OpenKeyValue(ctx, c.JS, config)
}

// OpenKeyValue creates a bucket that is missing, with the mesh's number of copies unless config has one.
func OpenKeyValue(ctx context.Context, js jetstream.JetStream, config jetstream.KeyValueConfig) (jetstream.KeyValue, error) {
	bucket, err := js.KeyValue(ctx, config.Bucket)
	if !errors.Is(err, jetstream.ErrBucketNotFound) {
		return bucket, err
	}
	if err := createBucket(ctx, js, wire.KeyValueStream(config)); err != nil {
		return nil, err
	}
	// In a cluster, a server that has not heard of the new bucket yet may be the first to answer.
	for giveUp := time.Now().Add(peersPatience); ; {
		bucket, err = js.KeyValue(ctx, config.Bucket)
		if !errors.Is(err, jetstream.ErrBucketNotFound) || time.Now().After(giveUp) || Sleep(ctx, retryInterval) != nil {
			return bucket, err
		}
	}
}

// CreateObjectStore gives the bucket the mesh's number of copies, and less than its MaxBytes
// if the broker cannot reserve them all. One that exists is no error.
func CreateObjectStore(ctx context.Context, js jetstream.JetStream, config jetstream.ObjectStoreConfig) error {
	return createBucket(ctx, js, wire.ObjectStream(config))
}

func createBucket(ctx context.Context, js jetstream.JetStream, config jetstream.StreamConfig) (err error) {
	if config.Replicas == 0 {
		config.Replicas, err = Copies(ctx, js)
		if err != nil {
			return err
		}
	}
	account, err := ReadAccount(ctx, js, config.Replicas)
	if err != nil {
		return err
	}
	config.MaxBytes = account.Size(config)
	var stream jetstream.Stream
	err = place(ctx, config.Replicas, func() (err error) {
		stream, err = createSized(ctx, js, config)
		if errors.Is(err, jetstream.ErrStreamNotFound) {
			return nil // Another process has made it, and a server that has not heard of that has answered.
		}
		return err
	})
	if err != nil || stream == nil || config.Replicas == 1 || stream.CachedInfo().Config.Replicas != config.Replicas {
		return err
	}
	return copyStream(ctx, js, config.Name, config.Replicas)
}

// SetCopies gives all of the mesh's streams n copies, and waits until the new ones have caught up.
// With 0 it keeps the mesh's number, and only finishes a change that was interrupted.
func SetCopies(ctx context.Context, js jetstream.JetStream, n int) (err error) {
	if n == 0 {
		n, err = Copies(ctx, js)
		if err != nil || n == 1 {
			return err
		}
	}
	// This one is first, so that streams which are made meanwhile get the new number.
	if err := copyStream(ctx, js, wire.ModelsStream, n); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, copyPatience)
	defer cancel()
	for {
		behind, err := copyAll(ctx, js, n)
		if behind == "" && !Transient(err) {
			return err
		}
		if Sleep(ctx, retryInterval) != nil {
			return fmt.Errorf("stopped waiting for %d copies of stream %s: %w", n, behind, errors.Join(err, context.Cause(ctx)))
		}
	}
}

// copyAll names a stream that does not have its copies yet, if there is one.
func copyAll(ctx context.Context, js jetstream.JetStream, n int) (behind string, err error) {
	var streams []*jetstream.StreamInfo
	list := js.ListStreams(ctx)
	for stream := range list.Info() {
		if wire.IsOwn(stream.Config.Name) {
			streams = append(streams, stream)
		}
	}
	if err := list.Err(); err != nil {
		return "", fmt.Errorf("listing streams: %w", err)
	}
	for _, stream := range streams {
		if !hasCopies(stream.Config, n) {
			if err := copyStream(ctx, js, stream.Config.Name, n); err != nil {
				return "", err
			}
		} else if caughtUp(stream) {
			continue
		}
		behind = stream.Config.Name
	}
	return behind, nil
}

// hasCopies also asks that only the leader answers reads, since a follower may not have the latest write yet.
func hasCopies(config jetstream.StreamConfig, n int) bool {
	return config.Replicas == n && (n == 1 || !config.AllowDirect)
}

// caughtUp asks for a majority, so that a server which is down holds nothing up.
func caughtUp(stream *jetstream.StreamInfo) bool {
	n := stream.Config.Replicas
	if n == 1 || stream.Cluster == nil {
		return true
	}
	current := slices.DeleteFunc(slices.Clone(stream.Cluster.Replicas), func(peer *jetstream.PeerInfo) bool { return !peer.Current })
	return stream.Cluster.Leader != "" && len(stream.Cluster.Replicas) == n-1 && len(current) >= n/2
}

func copyStream(ctx context.Context, js jetstream.JetStream, name string, n int) error {
	stream, err := js.Stream(ctx, name)
	if err == nil && !hasCopies(stream.CachedInfo().Config, n) {
		config := stream.CachedInfo().Config
		config.Replicas, config.AllowDirect = n, config.AllowDirect && n == 1
		err = UpdateStream(ctx, js, config)
	}
	if err != nil && !errors.Is(err, jetstream.ErrStreamNotFound) {
		return fmt.Errorf("setting the copies of stream %s: %w", name, err)
	}
	return nil
}
