package cache

import (
	"os"
	"path/filepath"
)

// BundleVariable names the folder in which an exported image has what other hosts download. Unlike
// the cache it is never pruned, and once the image is built it is only read.
const BundleVariable = "JETINFER_BUNDLE"

// Bundled returns the place of a name in that folder, or "" on a host that has none.
func Bundled(name ...string) string {
	dir := os.Getenv(BundleVariable)
	if dir == "" {
		return ""
	}
	return filepath.Join(dir, filepath.Join(name...))
}
