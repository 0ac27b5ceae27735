package rollout

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const noteFormat = 1

// note is what Sync last saw of one model's folder. It outlives the model's
// removal, so that Sync does not undo that either. Its JSON form is stored data.
type note struct {
	Format int `json:"format"`
	// Folder is the digest that modeldir.Contents gave, or empty if that is not known.
	Folder string `json:"folder"`
	// Model is the identity of the model that the folder made, or empty if that is not known.
	Model string `json:"model,omitempty"`
}

// identity is a digest of all that a push sets for a model.
func identity(model *spec.Model) string {
	hash := sha256.New()
	for _, v := range model.Versions {
		fmt.Fprintf(hash, "%d %s %d\n", v.Number, v.Revision, model.Traffic[v.Number])
	}
	fmt.Fprintf(hash, "%d %d\n", model.Scale.Min, model.Scale.Max)
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// describes reports whether a model, which may be nil, is what the folder made.
func (n note) describes(model *spec.Model) bool { return model != nil && n.Model == identity(model) }

type notebook struct{ bucket jetstream.KeyValue }

func openNotebook(ctx context.Context, conn *broker.Conn) (notebook, error) {
	bucket, err := broker.OpenKeyValue(ctx, conn.JS, wire.FoldersBucket())
	if err != nil {
		return notebook{}, fmt.Errorf("opening bucket %s: %w", wire.FoldersBucket().Bucket, err)
	}
	return notebook{bucket}, nil
}

func (b notebook) read(ctx context.Context, name string) (n note, found bool, err error) {
	if spec.CheckName(name) != nil {
		return note{}, false, nil
	}
	entry, err := b.bucket.Get(ctx, name)
	if errors.Is(err, jetstream.ErrKeyNotFound) {
		return note{}, false, nil
	}
	if err == nil {
		err = json.Unmarshal(entry.Value(), &n)
	}
	if err == nil && n.Format > noteFormat {
		err = fmt.Errorf("it is stored in format %d, and this jetinfer reads up to %d; upgrade it", n.Format, noteFormat)
	}
	if err != nil {
		return note{}, false, fmt.Errorf("reading what `up` last pushed for model %q: %w", name, err)
	}
	return n, true, nil
}

func (b notebook) write(ctx context.Context, name string, n note) error {
	n.Format = noteFormat
	value, err := json.Marshal(n)
	if err == nil {
		_, err = b.bucket.Put(ctx, name, value)
	}
	if err != nil {
		return fmt.Errorf("noting what `up` pushed for model %q: %w", name, err)
	}
	return nil
}
