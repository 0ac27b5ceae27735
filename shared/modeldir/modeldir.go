// Package modeldir reads model folders into checked and completed specs.
package modeldir

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/jetinfer/jetinfer/shared/spec"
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
}

// Folder is one model, ready to be pushed.
type Folder struct {
	// Model has sealed versions.
	Model *spec.Model
	// Paths gives an absolute local path for the digest of each of the versions' Files.
	Paths map[string]string
}

// Load reads and checks every model under dir, which is one model's folder or a
// folder of them. An ensemble comes after the models it calls, so that pushing in
// order works. existing, which may be nil, finds the models already in the mesh
// that ensembles may use as steps.
//
// If any model is broken Load returns none. The error then joins the first
// mistake of each broken model, as "file:line: message".
func Load(ctx context.Context, dir string, existing func(name string) (*spec.Model, bool), opts Options) ([]Folder, error) {
	dirs, err := findModels(dir)
	if err != nil {
		return nil, err
	}
	if len(dirs) == 0 {
		return nil, fmt.Errorf("%s holds no model: expected %s, %s or %s in it, in version folders such as 1/, or in a folder for each model",
			dir, configName, onnxEntry, pythonEntry)
	}
	drafts := make([]*draft, len(dirs))
	for i, found := range dirs {
		d := &draft{name: found.name, Folder: Folder{Paths: map[string]string{}}, digests: map[string]spec.File{}}
		d.err = d.read(ctx, found, opts.Hub)
		if err := ctx.Err(); err != nil {
			return nil, fmt.Errorf("reading %s: %w", found.path, err)
		}
		drafts[i] = d
	}

	var folders []Folder
	var errs []error
	for _, d := range finish(drafts, existing) {
		folders, errs = append(folders, d.Folder), append(errs, d.err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, err
	}
	return folders, nil
}

// draft is a model whose ensembles are not compiled, and whose versions are not sealed, yet.
type draft struct {
	Folder
	name string
	// documents has the keys that each version was made from, to place later errors.
	documents map[int]document
	// digests remembers local files by path, since versions share them.
	digests map[string]spec.File
	err     error
}

func (d *draft) read(ctx context.Context, found modelDir, hub Hub) error {
	if err := spec.CheckName(found.name); err != nil {
		return fmt.Errorf("%s: %w; the name is the folder's, so rename the folder", found.path, err)
	}
	layout, err := scanModel(found.path)
	if err != nil {
		return err
	}
	top, topConfig, err := readDocument(layout.top)
	if err != nil {
		return err
	}
	d.Model, d.documents = &spec.Model{Name: found.name}, map[int]document{}
	for _, folder := range layout.versions {
		own, ownConfig, err := readDocument(folder)
		if err != nil {
			return err
		}
		if ownConfig.Traffic != nil {
			return own.locate(failf(at("traffic"), "is about all versions, so it belongs in the model's top %s", configName))
		}
		if ownConfig.Scale != nil {
			return own.locate(failf(at("scale"), "counts replicas, which hold all versions, so it belongs in the model's top %s", configName))
		}
		doc := top.overriddenBy(own)
		if len(layout.versions) > 1 {
			doc.version = folder.number
		}
		b := &builder{
			Version: &spec.Version{Model: found.name, Number: folder.number},
			doc:     doc, files: newFileSet(ctx, hub, layout.top.files, folder.files), ownSource: ownConfig.Source != nil,
		}
		if err := d.add(ctx, b); err != nil {
			return doc.locate(err)
		}
	}
	return top.locate(cmp.Or(setTraffic(d.Model, topConfig.Traffic), setScale(d.Model, topConfig.Scale)))
}

func (d *draft) add(ctx context.Context, b *builder) error {
	if err := b.build(); err != nil {
		return err
	}
	if len(d.Model.Versions) > 0 && d.Model.Service() != b.Service {
		return &spec.FieldError{Path: at("service"), Message: fmt.Sprintf(
			"version %d runs on the %s service and version %d on the %s service; all versions of a model must share one",
			d.Model.Latest().Number, d.Model.Service(), b.Number, b.Service)}
	}
	for _, name := range b.files.names() {
		file := b.files.byName[name]
		if file.hub != nil {
			b.HubFiles = append(b.HubFiles, *file.hub)
			continue
		}
		stored, err := d.digest(ctx, file.local)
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

func setTraffic(model *spec.Model, traffic map[int]int) error {
	if traffic == nil {
		return nil
	}
	sum := 0
	for _, number := range slices.Sorted(maps.Keys(traffic)) {
		path, weight := at("traffic", fmt.Sprint(number)), traffic[number]
		if _, err := model.Version(number); err != nil {
			return failf(path, "names a version that does not exist: %v", err)
		}
		if err := checkRange(path, weight, 0, maxTrafficWeight); err != nil {
			return err
		}
		sum += weight
	}
	if sum == 0 {
		return failf(at("traffic"), "adds up to 0; give at least one version a weight above 0")
	}
	model.Traffic = traffic
	return nil
}
