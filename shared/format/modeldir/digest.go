package modeldir

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// hashChunk is how much of a file is hashed between looks at the context.
const hashChunk = 16 << 20

// Fingerprint is a digest of the paths, sizes and modification times of the files
// that Load would read. It opens only Python files, for their imports, so it is cheap enough to poll. A
// model whose folder is broken changes the fingerprint and is left for Load to report.
func Fingerprint(dir string, readers Readers) (string, error) {
	pushed, err := openRoot(dir, readers, true) // Load decides whether a link may be followed.
	if err != nil {
		return "", err
	}
	hash := sha256.New()
	dirs, err := pushed.findModels()
	if _, mistake := errors.AsType[ignoreError](err); mistake {
		fmt.Fprintln(hash, err)
	} else if err != nil {
		return "", err
	}
	for _, found := range dirs {
		layout, err := pushed.scanModel(found)
		fmt.Fprintf(hash, "model %q %v %v\n", found.name, found.link, err)
		for _, e := range layout.misnamed {
			fmt.Fprintf(hash, "misnamed %q\n", e.name)
		}
		for _, layer := range append(layout.versions, layout.top) {
			fmt.Fprintf(hash, "version %d\n", layer.number)
			layer.hashPythonVersion(hash)
			files := layer.files
			if layer.config != nil {
				files = append(files, *layer.config)
			}
			for _, file := range files {
				fmt.Fprintf(hash, "%q %d %d %v\n", file.name, file.info.Size(), file.info.ModTime().UnixNano(), file.link)
			}
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16]), nil
}

// digest hashes a local file, once for all versions, and records where it is.
func (d *draft) digest(ctx context.Context, local string) (spec.File, error) {
	if known, ok := d.digests[local]; ok {
		return known, nil
	}
	absolute, err := filepath.Abs(local)
	if err != nil {
		return spec.File{}, err
	}
	file, err := os.Open(local)
	if err != nil {
		return spec.File{}, err
	}
	defer file.Close()
	hash, size := sha256.New(), int64(0)
	for ctx.Err() == nil {
		n, err := io.CopyN(hash, file, hashChunk)
		size += n
		if errors.Is(err, io.EOF) {
			stored := spec.File{Digest: hex.EncodeToString(hash.Sum(nil)), Size: size}
			d.digests[local], d.Paths[stored.Digest] = stored, absolute
			return stored, nil
		}
		if err != nil {
			return spec.File{}, err
		}
	}
	return spec.File{}, ctx.Err()
}
