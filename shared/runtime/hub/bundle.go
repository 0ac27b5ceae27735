package hub

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

// A bundle answers for sources in place of their servers.
const (
	// BundleIndex is the file with its Pins.
	BundleIndex = "sources.json"
	// BundleFiles is the folder with their contents, each named by its ETag. A file that no model reads may be absent.
	BundleFiles = "sources"
)

// Pins has what Resolve gave for each PinKey.
type Pins map[string][]spec.HubFile

// PinKey names a call of Resolve, without any secret of the source.
func PinKey(source string, include []string) string {
	return fmt.Sprintf("%s %q", spec.PublicSource(source), include)
}

// bundledPins returns nil for a source that is not in the bundle. A URL with a query is never there, since that may pick another file.
func bundledPins(source string, include []string) ([]spec.HubFile, error) {
	path := cache.Bundled(BundleIndex)
	if path == "" || source != spec.PublicSource(source) {
		return nil, nil
	}
	var pins Pins
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &pins)
	}
	if err != nil {
		return nil, fmt.Errorf("reading the bundle that %s names: %w", cache.BundleVariable, err)
	}
	return pins[PinKey(source, include)], nil
}

// bundledFile returns "" for a file that is not in the bundle.
func bundledFile(file spec.HubFile) string {
	dir := cache.Bundled(BundleFiles)
	if dir == "" || !etagPattern.MatchString(file.ETag) || !hasSize(filepath.Join(dir, file.ETag), file.Size) {
		return ""
	}
	return filepath.Join(dir, file.ETag)
}
