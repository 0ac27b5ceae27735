package payload

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"slices"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nuid"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// PutWhole stores content as one object, which any NATS client can read, and has Put's errors. It waits
// for each chunk, where the library would send them all at once and overrun the stream's inbound queue.
func (b *Bucket) PutWhole(ctx context.Context, name string, content []byte) error {
	object := &jetstream.ObjectInfo{
		ObjectMeta: jetstream.ObjectMeta{Name: name, Opts: &jetstream.ObjectMetaOptions{ChunkSize: b.chunkSize()}},
		Bucket:     b.config.Bucket, NUID: nuid.Next(), Size: uint64(len(content)),
	}
	if err := b.Fit(ctx, int64(len(content))); err != nil {
		return err
	}
	publish := func(msg *nats.Msg) error {
		return b.transfer(ctx, func(ctx context.Context, s *store) error {
			if err := s.checkSize(int64(len(content))); err != nil {
				return err
			}
			_, err := b.js.PublishMsg(ctx, msg)
			return err
		})
	}
	digest := sha256.New()
	var err error
	for chunk := range slices.Chunk(content, int(object.Opts.ChunkSize)) {
		err = publish(&nats.Msg{Subject: chunkSubject(object), Data: chunk})
		if err != nil {
			break
		}
		digest.Write(chunk)
		object.Chunks++
	}
	if err == nil {
		object.Digest = jetstream.GetObjectDigestValue(digest)
		description, _ := json.Marshal(object) // It holds only text and numbers.
		err = publish(&nats.Msg{Subject: metaSubject(object), Data: description, Header: nats.Header{jetstream.MsgRollup: {jetstream.MsgRollupSubject}}})
	}
	if err != nil {
		_ = b.attempt(context.WithoutCancel(ctx), func(ctx context.Context, s *store) error { return s.purge(ctx, object) }) // Or it expires.
		return b.putError(err, int64(len(content)))
	}
	return nil
}

// GetWhole reads one object that any NATS client has stored, if admit accepts its size.
func (b *Bucket) GetWhole(ctx context.Context, name string, admit func(size int64) error) ([]byte, error) {
	var opened *store
	var object *jetstream.ObjectInfo
	err := b.attempt(ctx, func(ctx context.Context, s *store) (err error) {
		opened = s
		object, err = s.GetInfo(ctx, name)
		return err
	})
	if errors.Is(err, jetstream.ErrBadObjectMeta) {
		return nil, infer.Errorf(infer.InvalidInput, "its description cannot be read")
	}
	if err != nil {
		return nil, err
	}
	content := &buffer{promised: int64(min(object.Size, 1<<62))}
	if err := admit(content.promised); err != nil {
		return nil, err
	}
	object.Bucket = b.config.Bucket // The description is its writer's word.
	err = opened.readChunks(ctx, object, object.Size, content)
	if err == nil && int64(len(content.bytes)) != content.promised {
		return nil, infer.Errorf(infer.InvalidInput, "it has %d bytes, but its description says %d", len(content.bytes), content.promised)
	}
	return content.bytes, err
}

// buffer collects content whose size is only the sender's word. It grows with what really arrives, and not past that size.
type buffer struct {
	bytes    []byte
	promised int64
}

func (b *buffer) Write(p []byte) (int, error) {
	const growth = 8
	if needed := int64(len(b.bytes) + len(p)); needed > int64(cap(b.bytes)) {
		size := max(b.promised, needed)
		for size > max(growth*needed, partSize) {
			size = (size + growth - 1) / growth
		}
		tensor.MakeRoom(int(size))
		b.bytes = append(make([]byte, 0, size), b.bytes...)
	}
	b.bytes = append(b.bytes, p...)
	return len(p), nil
}
