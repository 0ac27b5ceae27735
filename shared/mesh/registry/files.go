package registry

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// prefixLength is how much of a digest an upload's lease names. A chance match only spares a file.
const prefixLength = 12

// Upload stores those of the files that the mesh lacks, from the local paths of their
// digests, and then calls refer, which must store a record that refers to them.
//
// Until then nothing shows that the files are needed, and a sweep in another process could delete one that was
// just sent, or found to be there. So each side first takes a lease and then looks for the other's, and at least
// one sees the other: an upload waits for sweeps to end, and a sweep spares what the uploads' leases name.
func (r *Registry) Upload(ctx context.Context, files []spec.File, paths map[string]string, refer func() error) error {
	if len(files) == 0 {
		return refer()
	}
	var prefixes []string
	for _, file := range files {
		prefixes = append(prefixes, prefixOf(file.Digest))
	}
	slices.Sort(prefixes)
	held, err := r.takeLease(ctx, uploadLeases, strings.Join(slices.Compact(prefixes), " "))
	if err != nil {
		return err
	}
	defer held.release()
	if err := r.uploadMissing(ctx, held, files, paths); err != nil {
		return err
	}
	if err := refer(); err != nil {
		return err
	}
	if held.renew(ctx) == nil {
		return nil
	}
	// A sweep may have run while the lease had lapsed. From now on the record protects the files.
	return r.uploadMissing(ctx, held, files, paths)
}

func (r *Registry) uploadMissing(ctx context.Context, held *lease, files []spec.File, paths map[string]string) error {
	if err := held.awaitNone(ctx, sweepLeases); err != nil {
		return err
	}
	for _, file := range files {
		if err := r.uploadFile(ctx, file, paths[file.Digest]); err != nil {
			return err
		}
	}
	return nil
}

func (r *Registry) uploadFile(ctx context.Context, file spec.File, path string) error {
	if stored, err := r.files.Has(ctx, file.Digest, file.Size); stored || err != nil {
		return err
	}
	content, err := os.Open(path)
	if err != nil {
		return err
	}
	defer content.Close()
	if err := r.files.Put(ctx, file.Digest, content, file.Size); err != nil {
		return fmt.Errorf("uploading %s: %w", path, err)
	}
	if !Matches(path, file) {
		r.files.Delete(ctx, file.Digest, file.Size)
		return fmt.Errorf("%s changed while it was being pushed; push again", path)
	}
	return nil
}

// Download writes the content of a stored file, and fails if that does not have the file's digest.
func (r *Registry) Download(ctx context.Context, file spec.File, to io.Writer) error {
	digest := sha256.New()
	if err := r.files.Get(ctx, file.Digest, file.Size, io.MultiWriter(to, digest)); err != nil {
		return err
	}
	if got := hex.EncodeToString(digest.Sum(nil)); got != file.Digest {
		return fmt.Errorf("the stored file has digest %s, expected %s", got, file.Digest)
	}
	return nil
}

// Matches reports whether the local file at path can be read, and has the digest of file.
func Matches(path string, file spec.File) bool {
	content, err := os.Open(path)
	if err != nil {
		return false
	}
	defer content.Close()
	digest := sha256.New()
	_, err = io.Copy(digest, content)
	return err == nil && hex.EncodeToString(digest.Sum(nil)) == file.Digest
}

// SweepFiles deletes the stored files that nothing needs, except those of the spared models.
//
// It overwrites them as a removal does, since a later removal could no longer find them.
func (r *Registry) SweepFiles(ctx context.Context, spared ...*spec.Model) error {
	kept := map[string]bool{}
	for _, model := range spared {
		addDigests(kept, model.Versions)
	}
	return r.sweep(ctx, func(ctx context.Context, needed func(string) bool, uploading bool) error {
		wanted := func(digest string) bool { return kept[digest] || needed(digest) }
		if err := r.files.Erase(ctx, wanted); err != nil || uploading {
			return err
		}
		return r.files.Sweep(ctx, 0, wanted) // With no upload under way, stray chunks are those of a killed one.
	})
}

// sweep calls remove with a context that ends if the sweep's lease lapses, since uploads then stop waiting.
func (r *Registry) sweep(ctx context.Context, remove func(ctx context.Context, needed func(digest string) bool, uploading bool) error) error {
	held, err := r.takeLease(ctx, sweepLeases, "")
	if err != nil {
		return err
	}
	defer held.release()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(held.alive, func() { cancel(context.Cause(held.alive)) })()
	// The leases are read first, since an upload gives up its own once its record is stored.
	uploads, err := held.others(ctx, uploadLeases)
	if err != nil {
		return causeOr(ctx, err)
	}
	records, err := r.All(ctx)
	if err != nil {
		return err
	}
	spared := map[string]bool{}
	for prefix := range strings.FieldsSeq(strings.Join(uploads, " ")) {
		spared[prefix] = true
	}
	used := Digests(records)
	err = remove(ctx, func(digest string) bool { return used[digest] || spared[prefixOf(digest)] }, len(uploads) > 0)
	if err != nil {
		return causeOr(ctx, err)
	}
	return nil
}

func prefixOf(digest string) string { return digest[:min(len(digest), prefixLength)] }

// Versions lists those of all records, active and staged.
func Versions(records map[string]Record) []*spec.Version {
	var versions []*spec.Version
	for _, record := range records {
		for _, model := range record.States() {
			versions = append(versions, model.Versions...)
		}
	}
	return versions
}

// Digests is the set of the stored files that the records need.
func Digests(records map[string]Record) map[string]bool {
	digests := map[string]bool{}
	addDigests(digests, Versions(records))
	return digests
}

func addDigests(digests map[string]bool, versions []*spec.Version) {
	for _, v := range versions {
		for _, file := range v.Files {
			digests[file.Digest] = true
		}
	}
}
