package export

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/hub"
)

// sources is a modeldir.Hub that notes its answers, for the bundle to give them again. It is not safe for concurrent use.
type sources struct {
	modeldir.Hub
	pins hub.Pins
	// fetched has local paths by ETag, and private the sources that hold a secret.
	fetched map[string]string
	private map[string]bool
}

func newSources(client modeldir.Hub) *sources {
	return &sources{Hub: client, pins: hub.Pins{}, fetched: map[string]string{}, private: map[string]bool{}}
}

// Resolve implements modeldir.Hub.
func (s *sources) Resolve(ctx context.Context, source string, include []string) ([]spec.HubFile, error) {
	files, err := s.Hub.Resolve(ctx, source, include)
	if err != nil {
		return nil, err
	}
	key := hub.PinKey(source, include)
	sameContent := func(a, b spec.HubFile) bool { return a.Path == b.Path && a.ETag == b.ETag }
	if earlier, known := s.pins[key]; known && !slices.EqualFunc(earlier, files, sameContent) {
		return nil, fmt.Errorf("%s has given two different contents, and an image knows it by that name alone; download one into the model's folder", spec.PublicSource(source))
	}
	s.pins[key] = files
	if source != spec.PublicSource(source) {
		s.private[source] = true
	}
	return files, nil
}

// Fetch implements modeldir.Hub.
func (s *sources) Fetch(ctx context.Context, file spec.HubFile) (string, error) {
	if path, known := s.fetched[file.ETag]; known {
		return path, nil
	}
	path, err := s.Hub.Fetch(ctx, file)
	if err == nil {
		s.fetched[file.ETag] = path
	}
	return path, err
}

// withoutSecrets replaces the longest first, since one source may begin with another.
func (s *sources) withoutSecrets(text string) string {
	for _, source := range slices.SortedFunc(maps.Keys(s.private), func(a, b string) int { return cmp.Compare(len(b), len(a)) }) {
		if strings.Contains(text, source) {
			text, s.private[source] = strings.ReplaceAll(text, source, spec.PublicSource(source)), false
		}
	}
	return text
}

func (s *sources) write(bundle string) error {
	for source, remains := range s.private {
		if remains {
			return fmt.Errorf("cannot take the secret out of the source %s; write it in model.yaml on one line, with no escapes", spec.PublicSource(source))
		}
	}
	for etag, path := range s.fetched {
		if err := copyFile(path, filepath.Join(bundle, hub.BundleFiles, etag)); err != nil {
			return err
		}
	}
	index, err := json.MarshalIndent(s.pins, "", " ")
	if err != nil {
		return err
	}
	return writeFile(filepath.Join(bundle, hub.BundleIndex), index)
}
