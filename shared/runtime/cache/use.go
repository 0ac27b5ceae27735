package cache

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// An entry is a file or folder in an area. These endings name what is kept beside it.
const (
	// LockSuffix is for the Lock of whoever fills the entry, and PartialSuffix for a file that is being written.
	LockSuffix    = ".lock"
	PartialSuffix = ".partial"
	markSuffix    = ".complete"
	useSuffix     = ".use"
	ownersSuffix  = ".owners"
)

// companions has the file of Use last, since its lock guards the removal of the others.
var companions = []string{markSuffix, PartialSuffix, LockSuffix, ownersSuffix, useSuffix}

// Use keeps an entry, which need not exist yet, from being evicted until release is called or the process ends.
//
// Processes of any number of meshes share a cache, and know nothing of each other. So whoever fills or reads
// an entry has a shared lock on a file beside it, and Evict removes only what it can lock exclusively. Evict
// removes that file too, so a lock counts only if its file is still in place once it has been taken.
func Use(ctx context.Context, entry string) (release func(), err error) {
	for {
		lock := useLock(entry)
		if _, err := lock.TryRLockContext(ctx, lockPoll); err != nil {
			return nil, fmt.Errorf("locking %s: %w", lock.Path(), err)
		}
		if inPlace(lock) {
			Touch(entry)
			return func() {
				Touch(entry)
				_ = lock.Close()
			}, nil
		}
		_ = lock.Close()
	}
}

// Evict removes an entry unless some process uses it, or needed says to keep it. needed
// may be nil; while it runs, nobody can begin to use the entry.
func Evict(entry string, needed func() bool) error {
	lock := useLock(entry)
	defer lock.Close()
	locked, err := lock.TryLock()
	if !locked || !inPlace(lock) || needed != nil && needed() {
		return err
	}
	filling := flock.New(entry + LockSuffix) // An earlier release takes only this lock.
	defer filling.Close()
	if locked, err := filling.TryLock(); !locked {
		return err
	}
	// The mark goes first, so that half a folder is never taken for a whole one.
	if err := os.RemoveAll(entry + markSuffix); err != nil {
		return err
	}
	if err := os.RemoveAll(entry); err != nil {
		return err
	}
	for _, suffix := range companions {
		err = errors.Join(err, os.RemoveAll(entry+suffix))
	}
	return err
}

// TracksUse tells an entry whose users call Use from one that may be in use by an earlier release, which does not.
func TracksUse(entry string) bool { return exists(entry + useSuffix) }

// Touch notes that an entry which has been used is still wanted.
func Touch(entry string) {
	now := time.Now()
	_ = os.Chtimes(entry+useSuffix, now, now) // At worst it is evicted early, and fetched again.
}

// LastUsed is when an entry was last used or touched, or else when it was made. It is the zero time if nothing says.
func LastUsed(entry string) time.Time {
	for _, path := range []string{entry + useSuffix, entry} {
		if info, err := os.Stat(path); err == nil {
			return info.ModTime()
		}
	}
	return time.Time{}
}

// IsBuilt reports whether Build has filled an entry.
func IsBuilt(entry string) bool { return exists(entry+markSuffix) && exists(entry) }

// inUse reports whether some process uses an entry at this moment.
func inUse(entry string) bool {
	lock := flock.New(entry+useSuffix, flock.SetFlag(os.O_RDWR))
	defer lock.Close()
	locked, err := lock.TryLock()
	return !locked && err == nil
}

// EvictFrom is Evict for every entry of jetinfer's in an area for which keeps is false.
func EvictFrom(area string, keeps func(entry string) bool) error {
	entries, err := Entries(area)
	for _, entry := range entries {
		if !isForeign(entry) && !keeps(entry) {
			err = errors.Join(err, Evict(entry, func() bool { return keeps(entry) }))
		}
	}
	return err
}

// Entries lists those of an area, including any of which only what is kept beside it is left.
func Entries(area string) ([]string, error) {
	items, err := os.ReadDir(area)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var entries []string
	for _, item := range items {
		name := item.Name()
		if suffix := filepath.Ext(name); slices.Contains(companions, suffix) {
			name = strings.TrimSuffix(name, suffix)
		}
		if name != "" {
			entries = append(entries, filepath.Join(area, name))
		}
	}
	slices.Sort(entries)
	return slices.Compact(entries), err
}

// useLock opens its file for writing too, which an exclusive lock needs on NFS.
func useLock(entry string) *flock.Flock {
	return flock.New(entry+useSuffix, flock.SetFlag(os.O_CREATE|os.O_RDWR))
}

func inPlace(lock *flock.Flock) bool {
	locked, lockedErr := lock.Stat()
	named, namedErr := os.Stat(lock.Path())
	return lockedErr == nil && namedErr == nil && os.SameFile(locked, named)
}
