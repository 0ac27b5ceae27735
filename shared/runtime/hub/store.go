package hub

import (
	"bytes"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// The umask decides who may share the cache, as it does for the Hub's tools.
const (
	folderMode = 0o777
	fileMode   = 0o666
)

const treeFormat = 1

// store is one repository's part of the standard cache:
//
//	models--owner--name/blobs/<etag>               content
//	models--owner--name/snapshots/<commit>/<path>  a link to a blob
//	models--owner--name/refs/<revision>            a commit
//	models--owner--name/trees/<commit>.json        the files of a commit
//	.locks/models--owner--name/<etag>.lock         held while a blob is written
type store struct{ repo, dir, locks string }

type treeFile struct {
	Format int     `json:"format_version"`
	Files  listing `json:"files"`
}

func (c *Client) store(repo string) store {
	folder := "models--" + strings.ReplaceAll(repo, "/", "--")
	return store{repo: repo, dir: filepath.Join(c.cacheDir, folder), locks: filepath.Join(c.cacheDir, ".locks", folder)}
}

func (s store) blobPath(etag string) string    { return filepath.Join(s.dir, "blobs", etag) }
func (s store) lockPath(etag string) string    { return filepath.Join(s.locks, etag+".lock") }
func (s store) refPath(revision string) string { return filepath.Join(s.dir, "refs", revision) }
func (s store) treePath(commit string) string  { return filepath.Join(s.dir, "trees", commit+".json") }

func (s store) snapshotPath(commit, name string) string {
	return filepath.Join(s.dir, "snapshots", commit, name)
}

// commit is what revision stood for when the Hub was last asked.
func (s store) commit(revision string) (string, error) {
	if commitPattern.MatchString(revision) {
		return revision, nil
	}
	text, err := os.ReadFile(s.refPath(revision))
	if commit := strings.TrimSpace(string(text)); err == nil && commitPattern.MatchString(commit) {
		return commit, nil
	}
	return "", infer.Errorf(infer.NotFound, "revision %q is not known", revision)
}

func (s store) listing(commit string) (listing, bool) {
	var tree treeFile
	text, err := os.ReadFile(s.treePath(commit))
	ok := err == nil && json.Unmarshal(text, &tree) == nil && tree.Format == treeFormat && s.sound(commit, tree.Files)
	return tree.Files, ok
}

// sound is false, above all, for a gated repository's listing without its digests.
// Keeping that would go on refusing a user who has since been let in.
func (s store) sound(commit string, files listing) bool {
	for name := range files {
		if checkFile(files.pin(s.repo, commit, name)) != nil {
			return false
		}
	}
	return len(files) > 0
}

// remember notes what is needed to resolve revision again without the Hub.
func (s store) remember(revision, commit string, files listing) error {
	// The Hub's tools call a cache corrupt if a ref has no snapshot.
	if err := os.MkdirAll(s.snapshotPath(commit, ""), folderMode); err != nil {
		return err
	}
	if _, known := s.listing(commit); !known && s.sound(commit, files) {
		text, err := json.Marshal(treeFile{Format: treeFormat, Files: files})
		if err != nil {
			return err
		}
		if err := s.write(s.treePath(commit), bytes.NewReader(text)); err != nil {
			return err
		}
	}
	if known, _ := s.commit(revision); known == commit {
		return nil
	}
	return s.write(s.refPath(revision), strings.NewReader(commit))
}

// scanSnapshot lists the wanted files among those downloaded, for a cache that was
// filled by a tool which keeps no listing.
func (s store) scanSnapshot(commit string, wanted selection) (listing, error) {
	var names []string
	err := fs.WalkDir(os.DirFS(s.snapshotPath(commit, "")), ".", func(name string, _ fs.DirEntry, err error) error {
		if info, missing := os.Stat(s.snapshotPath(commit, name)); missing == nil && info.Mode().IsRegular() {
			names = append(names, name)
		}
		return err
	})
	if err != nil || len(names) == 0 {
		return nil, infer.Errorf(infer.NotFound, "no file of commit %s has been downloaded", commit)
	}
	names, err = wanted.filter(names)
	if err != nil {
		return nil, err
	}
	files := listing{}
	for _, name := range names {
		files[name], err = describeSnapshotFile(s.snapshotPath(commit, name))
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func describeSnapshotFile(path string) (entry, error) {
	info, err := os.Stat(path)
	if err != nil {
		return entry{}, err
	}
	if blob, err := os.Readlink(path); err == nil && etagPattern.MatchString(filepath.Base(blob)) {
		return entry{Size: info.Size(), BlobID: filepath.Base(blob)}, nil
	}
	// A copy has no blob's name to tell its digest.
	digest, err := digestFile(context.Background(), path, sha256.New())
	return entry{Size: info.Size(), SHA256: digest}, err
}

// link makes a blob appear in its snapshot. The link is relative, so that the cache can be moved.
func (s store) link(file spec.HubFile) error {
	path, blob := s.snapshotPath(file.Commit, file.RepoPath), s.blobPath(file.ETag)
	target, err := filepath.Rel(filepath.Dir(path), blob)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if os.Symlink(target, path) == nil {
		return nil
	}
	// Some file systems have no links.
	content, err := os.Open(blob)
	if err != nil {
		return err
	}
	defer content.Close()
	return s.write(path, content)
}

// write replaces a file in one step.
func (s store) write(path string, content io.Reader) error {
	if err := os.MkdirAll(filepath.Dir(path), folderMode); err != nil {
		return err
	}
	temporary, err := os.Create(filepath.Join(s.dir, rand.Text()+".incomplete"))
	if err != nil {
		return err
	}
	defer os.Remove(temporary.Name())
	_, err = io.Copy(temporary, content)
	if err := errors.Join(err, temporary.Sync(), temporary.Close()); err != nil {
		return err
	}
	return os.Rename(temporary.Name(), path)
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular() && info.Size() == size
}
