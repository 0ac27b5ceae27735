package registry

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/jetinfer/jetinfer/shared/cache"
	"github.com/jetinfer/jetinfer/shared/spec"
)

// HoldFiles keeps what Checkout gives for a version in this host's cache, whoever prunes that, until release is called.
func (c *Catalog) HoldFiles(ctx context.Context, v *spec.Version) (release func(), err error) {
	dir, err := checkoutDir(v)
	if err != nil {
		return nil, err
	}
	unhold, err := cache.Hold(ctx, dir)
	if err != nil {
		return nil, err
	}
	return func() {
		unhold()
		select {
		case c.released <- struct{}{}:
		default:
		}
	}, nil
}

// PruneCache takes out of this host's cache what the mesh has removed or replaced, until ctx ends. Every
// process tries whenever it lets go of a revision, so the last one to use the files is the one that deletes them.
func (c *Catalog) PruneCache(ctx context.Context) error {
	for {
		current, last := c.current.Load(), ctx.Err() != nil
		if err := pruneCache(current.records, current.removed); err != nil {
			c.log.Warn("old model files stay in the cache", "error", err)
		}
		if last {
			return nil
		}
		select {
		case <-current.replaced:
		case <-c.released:
		case <-ctx.Done():
		}
	}
}

// pruneCache evicts the revisions of the mesh's models, present or removed, that no record has, and then what only
// those needed. Another mesh may have the same names. What its replicas hold stays, and the rest they can fetch again.
func pruneCache(records map[string]Record, removed map[string]bool) error {
	root, err := cache.Dir()
	if err != nil {
		return nil //nolint:nilerr // A user without a cache has nothing in it.
	}
	models := filepath.Join(root, cache.Models)
	current, digests := map[string]bool{}, digestsOf(records)
	for _, v := range versionsOf(records) {
		current[checkoutName(v)] = true
	}
	isRegistered := func(checkout string) bool { return len(records[modelOf(checkout)].States()) > 0 }

	keepsCheckout := func(entry string) bool {
		name := filepath.Base(entry)
		if isRegistered(name) {
			return current[name] || !cache.WasHeld(entry)
		}
		return !removed[modelOf(name)]
	}
	// A checkout's files are hard links to blobs, so one with a single name is in none.
	keepsBlob := func(entry string) bool {
		info, err := os.Stat(entry)
		return digests[filepath.Base(entry)] || err == nil && info.Sys().(*syscall.Stat_t).Nlink > 1
	}
	// An environment with owners has a model's own packages. It outlives a revision, since the next may need the same.
	keepsEnvironment := func(entry string) bool {
		owners := cache.Owners(entry)
		return !slices.ContainsFunc(owners, func(owner string) bool { return removed[modelOf(owner)] }) ||
			slices.ContainsFunc(owners, func(owner string) bool {
				_, err := os.Stat(filepath.Join(models, owner))
				return err == nil || isRegistered(owner)
			})
	}
	return errors.Join(cache.Protect(), evictFrom(models, keepsCheckout),
		evictFrom(filepath.Join(root, cache.Blobs), keepsBlob), evictFrom(filepath.Join(root, cache.Python), keepsEnvironment))
}

func evictFrom(area string, keeps func(entry string) bool) error {
	entries, err := cache.Entries(area)
	for _, entry := range entries {
		if !keeps(entry) {
			err = errors.Join(err, cache.Evict(entry, func() bool { return keeps(entry) }))
		}
	}
	return err
}

func checkoutName(v *spec.Version) string { return v.Model + "-" + v.Revision }

func modelOf(checkout string) string { return checkout[:max(strings.LastIndex(checkout, "-"), 0)] }
