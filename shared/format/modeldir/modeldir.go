// Package modeldir reads model folders into checked and completed specs.
package modeldir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Hub pins and fetches the files that `source` names. *hub.Client is one.
type Hub interface {
	Resolve(ctx context.Context, source string, include []string) ([]spec.HubFile, error)
	Fetch(ctx context.Context, file spec.HubFile) (localPath string, err error)
}

// Options has what Load needs besides the folder.
type Options struct {
	// Hub may be nil, which makes `source` an error.
	Hub Hub
	// Log gets one warning with all the settings that were ignored. It may be nil.
	Log *slog.Logger
	// FollowLinks allows symbolic links that leave the folder, or lead to what is left out.
	FollowLinks bool
	// Refuse is told of each model of a Triton repository that cannot be served, which is
	// then left out. If it is nil, or no model is left, such a model is broken like any other.
	Refuse func(model string, reason error)
	// Broken, unless it is nil, is told of each model that has a mistake of its own, whether or not that stops the others.
	Broken func(model string, reason error)
	// NoCode forbids running the folder's code. A version that cannot be read without that is marked in Folder.Unchecked.
	NoCode bool
	// Only, unless it is nil, names the models to read. The others count as not being in the folder.
	Only map[string]bool
	// Beside, unless it is empty, is a second folder, whose models count as being in the first. It is jetinfer's own, so its links are followed.
	Beside string
}

// Folder is one model, ready to be pushed.
type Folder struct {
	// Model has sealed versions.
	Model *spec.Model
	// Paths gives an absolute local path for the digest of each of the versions' Files.
	Paths map[string]string
	// Triton marks a model of a Triton repository, without which the others are still served.
	Triton bool
	// Unchecked says, by version, why its signature is not known. It is empty unless NoCode was set.
	Unchecked map[int]string
	// Originals and SystemPackages are what an export needs besides. The latter are Debian's names, for all versions.
	Originals      []Original
	SystemPackages []string
}

// Load reads and checks every model under dir, which is one model's folder or a
// folder of them. An ensemble comes after the models it calls, so that pushing in
// order works. existing, which may be nil, finds the models already in the mesh
// that ensembles may use as steps.
//
// If any model is broken Load returns none. The error then joins the first
// mistake of each broken model, as "file:line: message".
func Load(ctx context.Context, dir string, readers Readers, existing func(name string) (*spec.Model, bool), opts Options) ([]Folder, error) {
	drafts, err := draftsIn(dir, readers, opts.FollowLinks)
	if err == nil && opts.Beside != "" {
		drafts, err = addDrafts(drafts, opts.Beside, readers)
	}
	if err != nil {
		return nil, err
	}
	if opts.Only != nil {
		drafts = slices.DeleteFunc(drafts, func(d *draft) bool { return !opts.Only[d.name] })
	}
	for _, d := range drafts {
		d.log, d.noCode = opts.logger(), opts.NoCode
		if d.err == nil {
			d.err = d.read(ctx, opts.Hub)
		}
		if err := ctx.Err(); err != nil {
			return nil, fmt.Errorf("reading %s: %w", d.path, err)
		}
	}
	drafts = finish(drafts, existing)
	if opts.Log != nil {
		warnOfIgnored(drafts, opts.Log)
	}
	for _, d := range drafts {
		if _, ofStep := errors.AsType[*brokenStepError](d.err); d.err != nil && !ofStep && opts.Broken != nil {
			opts.Broken(d.name, d.err)
		}
	}
	return settle(drafts, opts.Refuse)
}

func draftsIn(dir string, readers Readers, followLinks bool) ([]*draft, error) {
	pushed, err := openRoot(dir, readers, followLinks)
	if err != nil {
		return nil, err
	}
	dirs, err := pushed.findModels()
	if err != nil {
		return nil, err
	}
	drafts := openDrafts(pushed, dirs)
	if len(drafts) == 0 {
		return nil, fmt.Errorf("%s holds no model: expected %s, %s, %s or a saved model such as model.joblib in it, in version folders such as 1/, or in a folder for each model",
			dir, configName, strings.Join(readers.entries(), ", "), tritonName)
	}
	return drafts, nil
}

func addDrafts(drafts []*draft, dir string, readers Readers) ([]*draft, error) {
	more, err := draftsIn(dir, readers, true)
	for _, d := range more {
		if i := slices.IndexFunc(drafts, func(other *draft) bool { return other.name == d.name }); i >= 0 {
			return nil, fmt.Errorf("%s: %s is already named %s; rename that folder", filepath.Join(d.path, configName), drafts[i].path, d.name)
		}
	}
	return append(drafts, more...), err
}

// settle returns the models that can be served, unless one that is broken must stop them all.
func settle(drafts []*draft, refuse func(model string, reason error)) ([]Folder, error) {
	var folders []Folder
	var errs []error
	for _, d := range drafts {
		if d.err == nil {
			folders = append(folders, d.Folder)
		} else if step, ok := errors.AsType[*brokenStepError](d.err); !ok || step.model.Triton {
			// After a mistake in a step's own model.yaml, its ensembles' errors are noise.
			errs = append(errs, d.err)
		}
	}
	broken := slices.DeleteFunc(slices.Clone(drafts), func(d *draft) bool { return d.err == nil })
	if len(broken) > 0 && (refuse == nil || len(folders) == 0 || slices.ContainsFunc(broken, func(d *draft) bool { return !d.Triton })) {
		return nil, errors.Join(errs...)
	}
	for _, d := range broken {
		refuse(d.name, d.err)
	}
	return folders, nil
}

// warnOfIgnored names each setting once, with the models that have it.
func warnOfIgnored(drafts []*draft, log *slog.Logger) {
	models := map[string][]string{}
	for _, d := range drafts {
		if d.err != nil && d.Triton {
			continue
		}
		for what := range d.ignored {
			models[what] = append(models[what], d.name)
		}
	}
	var items []string
	for _, what := range slices.Sorted(maps.Keys(models)) {
		items = append(items, what+" in "+strings.Join(models[what], ", "))
	}
	if len(items) > 0 {
		log.Warn("ignored: " + strings.Join(items, "; "))
	}
}

// draft is a model whose ensembles are not compiled, and whose versions are not sealed, yet.
type draft struct {
	Folder
	modelDir
	readers   Readers
	layout    layout
	top       document
	topConfig config
	// documents has the keys that each version was made from, to place later errors.
	documents map[int]document
	// digests remembers local files by path, since versions share them.
	digests map[string]spec.File
	ignored map[string]bool
	log     *slog.Logger
	noCode  bool
	err     error
}

func (d *draft) ignore(what string) { d.ignored[what] = true }

// openDrafts decides which models are Triton's. Beside one that is, so are those with no config of either kind, unless they have a class Model.
func openDrafts(pushed *root, dirs []modelDir) []*draft {
	drafts := make([]*draft, len(dirs))
	for i, found := range dirs {
		d := &draft{
			modelDir: found, readers: pushed.readers,
			Folder: Folder{Paths: map[string]string{}}, digests: map[string]spec.File{}, ignored: map[string]bool{},
		}
		d.err = d.open(pushed)
		drafts[i] = d
	}
	if !slices.ContainsFunc(drafts, func(d *draft) bool { return d.Triton }) {
		return slices.DeleteFunc(drafts, func(d *draft) bool { return d.foreign })
	}
	for _, d := range drafts {
		d.Triton = d.Triton || !d.layout.hasYAML() && pushed.holdsTritonModel(d.path) && !exists(d.path, configName) && !d.layout.isOwnPython()
	}
	return drafts
}

func (d *draft) open(pushed *root) (err error) {
	d.layout, err = pushed.scanModel(d.modelDir)
	if err != nil {
		d.Triton = exists(d.path, tritonName) && !exists(d.path, configName)
		return err
	}
	d.Originals = d.originals() // Reading a Triton model rearranges its layout.
	d.top, d.topConfig, err = readDocument(d.layout.top, d.readers)
	if err != nil {
		return err
	}
	if extends := d.topConfig.Extends; extends != "" && extends != tritonName {
		return d.top.locate(failf(at("extends"), "can only be %s, not %q", tritonName, extends))
	}
	// Folders with both files were served by model.yaml alone before config.pbtxt was read, and must stay the same.
	_, configured := d.layout.top.tritonFile()
	d.Triton = d.topConfig.Extends != "" || !d.layout.hasYAML() && (configured || d.layout.isTritonPython())
	if configured && !d.Triton {
		d.ignore(fmt.Sprintf("%s (to use it, add `extends: %[1]s` to the top %s)", tritonName, configName))
	}
	return nil
}

func (d *draft) read(ctx context.Context, hub Hub) (err error) {
	if err := spec.CheckName(d.name); err != nil {
		return fmt.Errorf("%s: %w; the name is the folder's, so rename the folder", d.path, err)
	}
	var base *tritonModel
	if d.Triton {
		base, err = d.readTriton()
		if err != nil {
			return err
		}
	} else if len(d.layout.misnamed) > 0 {
		return misnamedVersion(d.layout.misnamed[0])
	}
	layout, top, topConfig := d.layout, d.top, d.topConfig
	d.Model, d.documents = &spec.Model{Name: d.name}, map[int]document{}
	for _, folder := range layout.versions {
		own, ownConfig, err := readDocument(folder, d.readers)
		if err != nil {
			return err
		}
		if ownConfig.Traffic != nil {
			return own.locate(failf(at("traffic"), "is about all versions, so it belongs in the model's top %s", configName))
		}
		if ownConfig.Shadow != nil {
			return own.locate(failf(at("shadow"), "is about all versions, so it belongs in the model's top %s", configName))
		}
		if ownConfig.Scale != nil {
			return own.locate(failf(at("scale"), "counts replicas, which hold all versions, so it belongs in the model's top %s", configName))
		}
		if ownConfig.Extends != "" {
			return own.locate(failf(at("extends"), "is about all versions, so it belongs in the model's top %s", configName))
		}
		doc := top.overriddenBy(own)
		if len(layout.versions) > 1 {
			doc.version = folder.number
		}
		b := &Builder{
			Version: &spec.Version{Model: d.name, Number: folder.number}, draft: d, Log: d.log, NoCode: d.noCode,
			doc: doc, Dir: newFileSet(ctx, hub, layout.top.files, folder.files), ownSource: ownConfig.Source != nil,
		}
		if base != nil {
			if err := base.extend(ctx, b, folder); err != nil {
				return err
			}
		}
		if err := d.add(ctx, b); err != nil {
			return b.doc.locate(err)
		}
	}
	return top.locate(cmp.Or(setTraffic(d.Model, topConfig.Traffic), setShadow(d.Model, topConfig.Shadow), setScale(d.Model, topConfig.Scale)))
}

func (d *draft) add(ctx context.Context, b *Builder) error {
	if err := b.build(ctx); err != nil {
		return err
	}
	if len(d.Model.Versions) > 0 && d.Model.Service() != b.Service {
		return &spec.FieldError{Path: at("service"), Message: fmt.Sprintf(
			"version %d runs on the %s service and version %d on the %s service; all versions of a model must share one",
			d.Model.Latest().Number, d.Model.Service(), b.Number, b.Service)}
	}
	for _, name := range b.Dir.Names() {
		file := b.Dir.byName[name]
		if file.hub != nil && !file.hub.Private {
			b.HubFiles = append(b.HubFiles, *file.hub)
			continue
		}
		local, err := b.Dir.LocalPath(name)
		if err != nil {
			return err
		}
		stored, err := d.digest(ctx, local)
		if err != nil {
			return err
		}
		stored.Path = name
		b.Files = append(b.Files, stored)
	}
	d.Model.Versions = append(d.Model.Versions, b.Version)
	d.documents[b.Number] = b.doc
	return nil
}
