package modeldir

import (
	"context"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Origins gives the path below dir of each of a version's Python files. It leaves out
// those that are missing or different there, as they are if the version was pushed from elsewhere.
func Origins(ctx context.Context, dir string, readers Readers, v *spec.Version) map[string]string {
	if !slices.ContainsFunc(v.Files, func(file spec.File) bool { return isPython(file.Path) }) {
		return nil
	}
	pushed, err := openRoot(dir, readers, true) // Nothing is pushed.
	if err != nil {
		return nil
	}
	dirs, _ := pushed.findModels()
	i := slices.IndexFunc(dirs, func(found modelDir) bool { return found.name == v.Model })
	if i < 0 {
		return nil
	}
	layout, _ := pushed.scanModel(dirs[i])
	i = slices.IndexFunc(layout.versions, func(version layer) bool { return version.number == v.Number })
	if i < 0 {
		return nil
	}
	files := newFileSet(ctx, nil, layout.top.files, layout.versions[i].files)
	d := &draft{Folder: Folder{Paths: map[string]string{}}, digests: map[string]spec.File{}}
	origins := map[string]string{}
	for _, file := range v.Files {
		name := inVersion(v, file.Path)
		if !isPython(name) || !files.Has(name) {
			continue
		}
		local, err := d.digest(ctx, files.byName[name].local)
		if err == nil && local.Digest == file.Digest {
			origins[file.Path] = files.byName[name].local
		}
	}
	return origins
}
