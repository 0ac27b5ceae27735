package modeldir

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"slices"
)

// Contents gives, by model name, a digest of the paths and bytes of the files in each model's folder. Unlike a
// revision, it depends on nothing else: not on the Hub, an ensemble's steps or this release's defaults. Unlike
// Fingerprint, it survives a copy. A folder that cannot be read has an empty digest, and Load says why.
//
// These digests are stored, so what goes into them must not change.
func Contents(ctx context.Context, dir string, readers Readers) (map[string]string, error) {
	pushed, err := openRoot(dir, readers, true) // Load decides whether a link may be followed.
	if err != nil {
		return nil, err
	}
	dirs, err := pushed.findModels()
	if err != nil {
		return nil, err
	}
	digests := map[string]string{}
	for _, d := range openDrafts(pushed, dirs) {
		digests[d.name] = d.contents(ctx)
	}
	return digests, ctx.Err()
}

func (d *draft) contents(ctx context.Context) string {
	if len(d.layout.versions) == 0 {
		return ""
	}
	hash := sha256.New()
	for _, e := range d.layout.misnamed {
		fmt.Fprintf(hash, "misnamed %q\n", e.name)
	}
	for _, layer := range append([]layer{d.layout.top}, d.layout.versions...) {
		fmt.Fprintf(hash, "version %d\n", layer.number)
		layer.hashPythonVersion(hash)
		files := slices.Clone(layer.files)
		if layer.config != nil {
			files = append(files, *layer.config)
		}
		for _, file := range files {
			stored, err := d.digest(ctx, file.path)
			if err != nil {
				return ""
			}
			fmt.Fprintf(hash, "%q %s\n", file.name, stored.Digest)
		}
	}
	return hex.EncodeToString(hash.Sum(nil))
}
