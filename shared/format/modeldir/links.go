package modeldir

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
)

// maxHops ends a chain of links that became a loop after it was listed.
const maxHops = 255

// sharedBlobPattern matches the end of a path in the store that the repositories of one Hugging Face cache share.
var sharedBlobPattern = regexp.MustCompile(`^blobs/[0-9a-f]{2}/[0-9a-f]{64}$`)

// checkLink refuses a link through which a push would take what it otherwise would not. Every
// link of a chain is judged, since in a Hugging Face snapshot even .env is a link to a blob.
func (r *root) checkLink(e entry) error {
	link, err := realLocation(e.path)
	if err != nil {
		return err
	}
	for range maxHops {
		target, err := nextHop(link)
		if err != nil {
			return err
		}
		name, inside := r.nameOf(target)
		if !inside && isSnapshotBlob(link, target) {
			return nil
		}
		if !inside {
			return fmt.Errorf("%s is a link to %s, outside %s; put a copy in its place, list it in %s, or pass --follow-links to push what it leads to",
				e.path, target, r.dir, ignoreName)
		}
		left, err := r.leavesOut(name)
		if err != nil {
			return err
		}
		if left {
			return fmt.Errorf("%s is a link to %s, which a push leaves out; remove the link, list it in %s, or pass --follow-links to push what it leads to",
				e.path, filepath.Join(r.dir, name), ignoreName)
		}
		if !isLink(target) {
			return nil
		}
		link = target
	}
	return fmt.Errorf("%s is a link that leads in a circle", e.path)
}

// isSnapshotBlob reports whether link is in a snapshot of a Hugging Face cache, and target is a file of
// the same repository. huggingface_hub keeps that in blobs/, or behind one more link in the cache's shared store.
func isSnapshotBlob(link, target string) bool {
	repository := filepath.Dir(filepath.Dir(target))
	_, inSnapshot := nameWithin(filepath.Join(repository, "snapshots"), link)
	if !inSnapshot || filepath.Base(filepath.Dir(target)) != "blobs" || litterPattern.MatchString(filepath.Base(target)) {
		return false
	}
	content, err := filepath.EvalSymlinks(target)
	if err != nil {
		return false
	}
	shared, _ := nameWithin(filepath.Dir(repository), content)
	info, err := os.Stat(content)
	return err == nil && info.Mode().IsRegular() && (content == target || sharedBlobPattern.MatchString(shared))
}

// nextHop returns the real location of what a link names, which may be another link.
func nextHop(link string) (string, error) {
	target, err := os.Readlink(link)
	if err != nil {
		return "", err
	}
	if !filepath.IsAbs(target) {
		// Join would cancel ".." against a name that may be a link.
		target = filepath.Dir(link) + "/" + target
	}
	return realLocation(target)
}

// realLocation makes a path absolute and follows its links, except for the last name.
func realLocation(path string) (string, error) {
	dir, name := filepath.Split(path)
	dir, err := realPath(dir)
	return filepath.Join(dir, name), err
}

func realPath(path string) (string, error) {
	if !filepath.IsAbs(path) {
		working, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = working + "/" + path
	}
	return filepath.EvalSymlinks(path)
}

func isLink(path string) bool {
	info, err := os.Lstat(path)
	return err == nil && info.Mode()&fs.ModeSymlink != 0
}

// nameWithin returns the name of path within dir, if it is there.
func nameWithin(dir, path string) (name string, inside bool) {
	name, err := filepath.Rel(dir, path)
	if err != nil || !filepath.IsLocal(name) {
		return "", false
	}
	return name, true
}
