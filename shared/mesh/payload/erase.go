package payload

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go/jetstream"
)

// Erase deletes all content that wanted does not accept, whatever its age, and leaves none of it in the broker's files.
//
// The broker keeps messages in blocks of about a part's size. A purge deletes the blocks that it empties, and
// leaves the bytes in those that hold other messages too. Those are at the two ends of the content, so the
// first and last parts are overwritten. Overwriting all of a large model would take minutes.
func (b *Bucket) Erase(ctx context.Context, wanted func(name string) bool) error {
	s, err := b.open(ctx)
	if err != nil {
		return err
	}
	objects, err := s.List(ctx)
	if err != nil && !errors.Is(err, jetstream.ErrNoObjectsFound) {
		return fmt.Errorf("listing bucket %s: %w", b.config.Bucket, err)
	}
	stored := map[string]bool{}
	for _, object := range objects {
		stored[object.Name] = true
	}
	for _, object := range objects {
		name, number, _ := strings.Cut(object.Name, "/")
		if wanted(name) {
			continue
		}
		part, _ := strconv.ParseInt(number, 10, 64)
		// The last part may be short, so the one before it counts as an end too.
		atAnEnd := part == 0 || !stored[partName(name, part+2)]
		if err := s.erase(ctx, object, atAnEnd); err != nil {
			return fmt.Errorf("erasing from bucket %s: %w", b.config.Bucket, err)
		}
	}
	return nil
}

// erase removes the object's name first, so that Has never finds one that has lost chunks.
func (s *store) erase(ctx context.Context, object *jetstream.ObjectInfo, overwrite bool) error {
	if err := s.stream.Purge(ctx, jetstream.WithPurgeSubject(metaSubject(object))); err != nil {
		return err
	}
	for overwrite {
		chunk, err := s.stream.GetMsg(ctx, 1, jetstream.WithGetMsgSubject(chunkSubject(object)))
		if errors.Is(err, jetstream.ErrMsgNotFound) {
			return nil
		}
		if err != nil {
			return err
		}
		if s.stream.SecureDeleteMsg(ctx, chunk.Sequence) != nil {
			break // Another process may be erasing it too. If the broker is at fault, the purge says so.
		}
	}
	return s.stream.Purge(ctx, jetstream.WithPurgeSubject(chunkSubject(object)))
}
