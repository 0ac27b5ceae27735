package modeldir

import (
	"log/slog"
	"path/filepath"
	"strings"
)

// warnOfLinks names the links through which a push takes files from outside dir, and outside their model's own folder.
func warnOfLinks(dir string, drafts []*draft, log *slog.Logger) {
	var outside []string
	for _, d := range drafts {
		for _, link := range d.layout.links {
			if target := resolve(link); !isBelow(resolve(dir), target) && !isBelow(resolve(d.path), target) {
				outside = append(outside, link+" -> "+target)
			}
		}
	}
	if len(outside) > 0 {
		log.Warn("links bring in files from outside the folder: " + strings.Join(outside, "; "))
	}
}

// resolve gives "" for a path that has gone since it was scanned.
func resolve(path string) string {
	path, _ = filepath.Abs(path)
	path, _ = filepath.EvalSymlinks(path)
	return path
}

func isBelow(dir, path string) bool {
	relative, err := filepath.Rel(dir, path)
	return err == nil && filepath.IsLocal(relative)
}
