package payload

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"errors"
	"io"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
)

// store is an open object store together with the stream beneath it.
type store struct {
	jetstream.ObjectStore
	js         jetstream.JetStream
	stream     jetstream.Stream
	streamName string
	maxBytes   int64
}

func openStore(ctx context.Context, js jetstream.JetStream, config jetstream.ObjectStoreConfig) (*store, error) {
	objects, err := js.ObjectStore(ctx, config.Bucket)
	if errors.Is(err, jetstream.ErrBucketNotFound) {
		objects, err = createStore(ctx, js, config)
	}
	if err != nil {
		return nil, err
	}
	s := &store{ObjectStore: objects, js: js, streamName: "OBJ_" + config.Bucket}
	s.stream, err = js.Stream(ctx, s.streamName)
	if err != nil {
		return nil, err
	}
	s.maxBytes = s.stream.CachedInfo().Config.MaxBytes
	return s, nil
}

// outdated reports whether the bucket has been given copies since it was opened, and so refuses this handle's direct reads.
func (s *store) outdated(ctx context.Context) bool {
	if !s.stream.CachedInfo().Config.AllowDirect || s.js.Conn().ConnectedClusterName() == "" && s.js.Options().Domain == "" {
		return false
	}
	stream, err := s.js.Stream(ctx, s.streamName)
	return err == nil && !stream.CachedInfo().Config.AllowDirect
}

func createStore(ctx context.Context, js jetstream.JetStream, config jetstream.ObjectStoreConfig) (jetstream.ObjectStore, error) {
	if err := broker.CreateObjectStore(ctx, js, config); err != nil {
		return nil, err
	}
	return js.ObjectStore(ctx, config.Bucket)
}

// read fetches a part chunk by chunk, and checks its digest. The library's Get cannot be
// interrupted, and waits out its deadline for the chunks of an object that is deleted meanwhile.
func (s *store) read(ctx context.Context, name string, to io.Writer) error {
	object, err := s.GetInfo(ctx, name)
	if err != nil {
		return err
	}
	return s.readChunks(ctx, object, min(object.Size, partSize), to)
}

func (s *store) readChunks(ctx context.Context, object *jetstream.ObjectInfo, total uint64, to io.Writer) error {
	digest, chunks := sha256.New(), jetstream.WithGetMsgSubject(chunkSubject(object))
	to = io.MultiWriter(to, digest)
	for size, sequence := uint64(0), uint64(1); size < total; {
		chunk, err := s.stream.GetMsg(ctx, sequence, chunks)
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return jetstream.ErrObjectNotFound
		}
		if err == nil {
			_, err = to.Write(chunk.Data)
		}
		if err != nil {
			return err
		}
		size, sequence = size+uint64(len(chunk.Data)), chunk.Sequence+1
	}
	if jetstream.GetObjectDigestValue(digest) != object.Digest {
		return jetstream.ErrDigestMismatch
	}
	return nil
}

// purge removes an object by the subjects that the object store's format gives it.
// The library's Delete first writes a tombstone, which a full bucket refuses and
// which stays for ever in one without a TTL.
func (s *store) purge(ctx context.Context, object *jetstream.ObjectInfo) error {
	if err := s.stream.Purge(ctx, jetstream.WithPurgeSubject(chunkSubject(object))); err != nil {
		return err
	}
	return s.stream.Purge(ctx, jetstream.WithPurgeSubject(metaSubject(object)))
}

func chunkSubject(object *jetstream.ObjectInfo) string {
	return "$O." + object.Bucket + ".C." + object.NUID
}

func metaSubject(object *jetstream.ObjectInfo) string {
	return "$O." + object.Bucket + ".M." + base64.URLEncoding.EncodeToString([]byte(object.Name))
}

func (s *store) checkSize(size int64) error {
	if s.maxBytes > 0 && size > s.maxBytes {
		return infer.Errorf(infer.TooLarge, "the bucket holds %d bytes at most, which is max_bytes of stream %s", s.maxBytes, s.streamName)
	}
	return nil
}

// purgeStrayChunks removes old chunks that belong to none of the objects.
func (s *store) purgeStrayChunks(ctx context.Context, bucket string, objects []*jetstream.ObjectInfo, minAge time.Duration) error {
	prefix := "$O." + bucket + ".C."
	stream, err := s.js.Stream(ctx, s.streamName) // Info writes to its handle, and s.stream is shared.
	if err != nil {
		return err
	}
	info, err := stream.Info(ctx, jetstream.WithSubjectFilter(prefix+"*"))
	if err != nil {
		return err
	}
	for _, object := range objects {
		delete(info.State.Subjects, prefix+object.NUID)
	}
	for subject := range info.State.Subjects {
		last, err := s.stream.GetLastMsgForSubject(ctx, subject)
		if err == nil && time.Since(last.Time) >= minAge {
			err = s.stream.Purge(ctx, jetstream.WithPurgeSubject(subject))
		}
		if err != nil && !errors.Is(err, jetstream.ErrMsgNotFound) {
			return err
		}
	}
	return nil
}
