package rollout

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
)

// Sync pushes the models of one folder whose files have changed since a Sync last pushed them. Whatever
// was pushed or removed meanwhile under the other names stays so. It keeps its notes in the mesh.
//
// A model that is in the mesh without a note came from a push, or from a release that kept no notes. Nothing
// tells whether it or the folder is newer, so the first Push leaves it, and later edits of the folder replace it.
type Sync struct {
	conn *broker.Conn
	// beside is that of the latest Push's options.
	dir, beside string
	// started is set once the first Push has dealt with the models that have no note.
	started  bool
	resumed  bool
	notebook notebook
	// contents and notes are as of the latest Push, for the models in the folder.
	contents map[string]string
	notes    map[string]note
}

// NewSync does not touch the broker. A Sync is not safe for concurrent use.
func NewSync(conn *broker.Conn, dir string) *Sync { return &Sync{conn: conn, dir: dir} }

// Push is the package's Push for the models that are due, and has outcomes only for those.
func (s *Sync) Push(ctx context.Context, options Options) ([]Outcome, error) {
	fingerprint, _ := modeldir.Fingerprint(s.dir, runtimes.Readers()) // Contents fails in the same cases.
	s.beside = options.Beside
	contents, unreadable := s.readContents(ctx)
	if unreadable == nil {
		s.contents = contents
	}
	options.choose = func(ctx context.Context, records map[string]registry.Record) (map[string]bool, error) {
		s.resumed = len(records) > 0 && (options.NewBroker || unreadable != nil)
		for name := range contents {
			s.resumed = s.resumed || records[name].Active != nil
		}
		if unreadable != nil {
			return nil, unreadable
		}
		return s.choose(ctx, records)
	}
	outcomes, err := Push(ctx, s.conn, s.dir, options)
	if len(outcomes) == 0 {
		return nil, err
	}
	// A push that is done must be noted, even if the caller has given up. The client bounds each request.
	return outcomes, errors.Join(err, s.notePushed(context.WithoutCancel(ctx), outcomes, fingerprint))
}

func (s *Sync) readContents(ctx context.Context) (map[string]string, error) {
	contents, err := modeldir.Contents(ctx, s.dir, runtimes.Readers())
	if err != nil || s.beside == "" {
		return contents, err
	}
	more, err := modeldir.Contents(ctx, s.beside, runtimes.Readers())
	maps.Copy(contents, more)
	return contents, err
}

// Resumed reports whether the latest Push found a mesh that had served the folder before. A broker that has only
// just started is the folder's own, so any model counts there, as it does if the folder's names cannot be read.
func (s *Sync) Resumed() bool { return s.resumed }

// notePushed takes the folder's fingerprint from before the push. If a model was saved since
// then, it is unknown which of its contents went out, so its note matches none and it stays due.
func (s *Sync) notePushed(ctx context.Context, outcomes []Outcome, fingerprint string) error {
	after := s.contents
	if current, _ := modeldir.Fingerprint(s.dir, runtimes.Readers()); current != fingerprint {
		after, _ = s.readContents(ctx) // Without them, every model stays due.
	}
	var errs []error
	for _, outcome := range outcomes {
		name, n := outcome.Model.Name, note{Model: identity(outcome.Model)}
		if after[name] == s.contents[name] {
			n.Folder = after[name]
		}
		errs = append(errs, s.note(ctx, name, n))
	}
	return errors.Join(errs...)
}

func (s *Sync) note(ctx context.Context, name string, n note) error {
	s.notes[name] = n
	return s.notebook.write(ctx, name, n)
}

// choose names the models to push, and provides the queues of the folder's others.
func (s *Sync) choose(ctx context.Context, records map[string]registry.Record) (map[string]bool, error) {
	if err := s.readNotes(ctx); err != nil {
		return nil, err
	}
	if !s.started {
		if err := s.adopt(ctx, records); err != nil {
			return nil, err
		}
		s.started = true
	}
	due := map[string]bool{}
	for name, digest := range s.contents {
		if digest == "" || digest != s.notes[name].Folder {
			due[name] = true
		}
	}
	s.addEnsembles(due, records)
	for name := range s.contents {
		if model := records[name].Active; model != nil && !due[name] {
			if err := queue.Provision(ctx, s.conn.JS, model); err != nil {
				return nil, err
			}
		}
	}
	return due, nil
}

func (s *Sync) readNotes(ctx context.Context) (err error) {
	s.notebook, err = openNotebook(ctx, s.conn)
	if err != nil {
		return err
	}
	s.notes = map[string]note{}
	for name := range s.contents {
		n, found, err := s.notebook.read(ctx, name)
		if err != nil {
			return err
		}
		if found {
			s.notes[name] = n
		}
	}
	return nil
}

// adopt notes, as they are now, the folders of the models that are in the mesh without a note.
func (s *Sync) adopt(ctx context.Context, records map[string]registry.Record) error {
	for name, digest := range s.contents {
		if _, noted := s.notes[name]; noted || records[name].Active == nil {
			continue
		}
		// This only finds out whether the mesh has the same, which must not wait for a network, nor fail a start.
		n := note{Folder: digest}
		folders, err := modeldir.Load(ctx, s.dir, runtimes.Readers(), active(records), modeldir.Options{
			Hub: hub.NewOfflineClient(slog.New(slog.DiscardHandler)), Only: map[string]bool{name: true}, FollowLinks: true, NoCode: true, Beside: s.beside,
		})
		if err == nil && len(folders) == 1 && folders[0].Unchecked == nil {
			n.Model = identity(folders[0].Model)
		}
		if err := s.note(ctx, name, n); err != nil {
			return err
		}
	}
	return nil
}

// addEnsembles makes due the ensembles above a model that is, since they take outputs and
// labels from their steps. One that a later push has replaced is no longer the folder's to renew.
func (s *Sync) addEnsembles(due map[string]bool, records map[string]registry.Record) {
	for steps := slices.Collect(maps.Keys(due)); len(steps) > 0; steps = steps[1:] {
		for name, n := range s.notes {
			if model := records[name].Active; !due[name] && n.describes(model) && model.Calls(steps[0]) {
				due[name] = true
				steps = append(steps, name)
			}
		}
	}
}

// Inventory sorts the mesh's models by how they stand to a Sync's folder. Names are in order.
type Inventory struct {
	// Models are those that the folder also names, as the mesh has them, with steps before their ensembles.
	Models []*spec.Model
	// Kept names those among them that differ from their unchanged folders, as after a later push.
	Kept []string
	// Removed names those that were taken out of the mesh, and whose folders have not changed since.
	Removed []string
	// Unloaded names those that an operator has unloaded. They are not among Models.
	Unloaded []string
	// Others names those that are not in the folder.
	Others []string
}

// Inventory compares the mesh with the folder as the latest Push saw it.
func (s *Sync) Inventory(ctx context.Context) (Inventory, error) {
	store, err := registry.Open(ctx, s.conn)
	if err != nil {
		return Inventory{}, err
	}
	records, err := store.All(ctx)
	if err != nil {
		return Inventory{}, err
	}
	var inventory Inventory
	names := slices.Sorted(maps.Keys(s.contents))
	for _, name := range names {
		n, noted := s.notes[name]
		switch model := records[name].Active; {
		case !noted || n.Folder == "" || n.Folder != s.contents[name] || n.describes(model):
		case model == nil:
			inventory.Removed = append(inventory.Removed, name)
		default:
			inventory.Kept = append(inventory.Kept, name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(records)) {
		if _, inFolder := s.contents[name]; !inFolder && records[name].Active != nil {
			inventory.Others = append(inventory.Others, name)
		}
	}
	for _, model := range stepsFirst(names, records) {
		if records[model.Name].Unloaded {
			inventory.Unloaded = append(inventory.Unloaded, model.Name)
		} else {
			inventory.Models = append(inventory.Models, model)
		}
	}
	return inventory, nil
}

// stepsFirst lists the active models of the given names, each ensemble after its steps.
func stepsFirst(names []string, records map[string]registry.Record) []*spec.Model {
	var models []*spec.Model
	seen := map[string]bool{}
	var add func(name string)
	add = func(name string) {
		model := records[name].Active
		if model == nil || seen[name] {
			return
		}
		seen[name] = true
		for _, step := range names {
			if model.Calls(step) {
				add(step)
			}
		}
		models = append(models, model)
	}
	for _, name := range names {
		add(name)
	}
	return models
}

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
	if model.Shadowed() {
		fmt.Fprintln(hash, model.Shadow)
	}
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
