package modeldir

import (
	"path"
	"regexp"
	"slices"
	"strconv"
)

// debianPattern matches a package's name, and perhaps a version. apt takes a name that ends in a hyphen as one to remove.
var debianPattern = regexp.MustCompile(`^[a-z0-9][a-z0-9+.-]*[a-z0-9+](=[0-9]([A-Za-z0-9+.:~-]*[A-Za-z0-9])?)?$`)

// addSystemPackages notes them for an export. They are no part of a version, since a replica installs none.
func (b *Builder) addSystemPackages() error {
	for i, name := range b.config.SystemPackages {
		if !debianPattern.MatchString(name) {
			return failf(at("system_packages", strconv.Itoa(i)), "is %q; it must be one Debian package, such as ffmpeg or libgl1=1.6.0-1", name)
		}
		if !slices.Contains(b.draft.SystemPackages, name) {
			b.draft.SystemPackages = append(b.draft.SystemPackages, name)
		}
	}
	return nil
}

// Original is one file or version folder of a model, as its user keeps it.
type Original struct {
	// Name is its path in a copy of the model's folder that stands alone, and so has the shared code too.
	Name string
	// Path is where it is now. It is empty for a version folder, which counts even with nothing in it.
	Path string
	// Config marks a model.yaml.
	Config bool
}

// originals lists what was read of the model. It has files that no version keeps, since these may decide which runtime is chosen.
func (d *draft) originals() (all []Original) {
	for _, l := range append([]layer{d.layout.top}, d.layout.versions...) {
		var folder string
		if l.dir != d.layout.top.dir {
			folder = strconv.Itoa(l.number)
			all = append(all, Original{Name: folder})
		}
		if l.config != nil {
			all = append(all, Original{Name: path.Join(folder, configName), Path: l.config.path, Config: true})
		}
		if found, _, _ := l.readPythonVersion(); found != "" {
			all = append(all, Original{Name: path.Join(folder, pythonVersionName), Path: found})
		}
		for _, file := range l.files {
			all = append(all, Original{Name: path.Join(folder, file.name), Path: file.path})
		}
	}
	return all
}
