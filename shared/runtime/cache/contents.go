package cache

import (
	"errors"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"syscall"
	"time"
)

// entryNames match what is fetched or built for models, by area. The cache may be in a folder
// that has other things under these names, and Python also has the small script that runs models.
var entryNames = map[string]*regexp.Regexp{
	Models: regexp.MustCompile(`^.+-[0-9a-f]{32}$`),
	Blobs:  regexp.MustCompile(`^[0-9a-f]{64}$`),
	Python: regexp.MustCompile(`^\d+\.\d+-[0-9a-f]{24}$`),
}

// isForeign reports whether an entry has a name that jetinfer does not give to a checkout, a blob or an environment.
func isForeign(entry string) bool {
	names := entryNames[filepath.Base(filepath.Dir(entry))]
	return names != nil && !names.MatchString(filepath.Base(entry))
}

// libraryAreas have a folder for each version of a library.
var libraryAreas = []string{"onnxruntime", "onnxruntime-gpu"}

// Kind is what an Item is.
type Kind string

// The kinds of Item.
const (
	Revision    Kind = "revision"
	Environment Kind = "environment"
	Library     Kind = "library"
)

// Item is one folder of the cache.
type Item struct {
	Kind Kind   `json:"kind"`
	Path string `json:"path"`
	// Models has a revision's model, or those that have used an environment.
	Models []string `json:"models,omitempty"`
	// Bytes includes what it shares with other items.
	Bytes int64 `json:"bytes"`
	// InUse and LastUsed are not known for a library.
	InUse    bool      `json:"in_use"`
	LastUsed time.Time `json:"last_used,omitzero"`
}

// List describes the revisions, environments and libraries in the cache at root.
func List(root string) ([]Item, error) {
	items := []Item{}
	var errs error
	add := func(area string, describe func(entry string) Item) {
		entries, err := Entries(filepath.Join(root, area))
		errs = errors.Join(errs, err)
		for _, entry := range entries {
			if exists(entry) && !isForeign(entry) {
				item := describe(entry)
				item.Path, item.Bytes = entry, sizeOf(entry)
				items = append(items, item)
			}
		}
	}
	add(Models, func(entry string) Item {
		return Item{Kind: Revision, Models: []string{ModelOf(filepath.Base(entry))}, InUse: inUse(entry), LastUsed: LastUsed(entry)}
	})
	add(Python, describeEnvironment)
	for _, area := range libraryAreas {
		add(area, func(string) Item { return Item{Kind: Library} })
	}
	return items, errs
}

func describeEnvironment(entry string) Item {
	item := Item{Kind: Environment, InUse: inUse(entry), LastUsed: LastUsed(entry)}
	for _, owner := range Owners(entry) {
		checkout := checkoutBeside(entry, owner.Name)
		item.InUse = item.InUse || inUse(checkout)
		if used := LastUsed(checkout); used.After(item.LastUsed) {
			item.LastUsed = used
		}
		if model := ModelOf(owner.Name); model != "" {
			item.Models = append(item.Models, model)
		}
	}
	slices.Sort(item.Models)
	item.Models = slices.Compact(item.Models)
	return item
}

// Size is the bytes in all areas of the cache at root. Whatever else that folder has is not the cache's.
func Size(root string) int64 {
	areas := append([]string{Models, Blobs, Python}, libraryAreas...)
	for i, area := range areas {
		areas[i] = filepath.Join(root, area)
	}
	return sizeOf(areas...)
}

// sizeOf counts a file with several names once. It passes over what cannot be read, which may just have been evicted.
func sizeOf(dirs ...string) (total int64) {
	seen := map[uint64]bool{}
	for _, dir := range dirs {
		_ = filepath.Walk(dir, func(_ string, info fs.FileInfo, err error) error {
			if err != nil || !info.Mode().IsRegular() {
				return nil //nolint:nilerr // The rest still counts.
			}
			if inode := info.Sys().(*syscall.Stat_t).Ino; !seen[inode] {
				seen[inode] = true
				total += info.Size()
			}
			return nil
		})
	}
	return total
}

// Prune evicts the revisions and environments, of any mesh, that no process uses now or has used within unusedFor. Libraries stay.
func Prune(root string, unusedFor time.Duration) error {
	isRecent := func(entry string) bool { return unusedFor > 0 && time.Since(LastUsed(entry)) < unusedFor }
	keepsEnvironment := func(entry string) bool {
		return isRecent(entry) || slices.ContainsFunc(Owners(entry), func(owner Owner) bool { return owner.CheckedOut })
	}
	return errors.Join(EvictFrom(filepath.Join(root, Models), isRecent),
		EvictFrom(filepath.Join(root, Blobs), IsLinked), EvictFrom(filepath.Join(root, Python), keepsEnvironment))
}
