package checkout

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

const (
	// abandonedAfter is how long the files of another mesh's model stay unused. Nothing else shows that a mesh is gone for good.
	abandonedAfter = 30 * 24 * time.Hour
	// pruneInterval is the longest time between two looks at the cache.
	pruneInterval = time.Hour
	// keptEnvironments lets a model go back to its previous requirements without a build.
	keptEnvironments = 2
)

// Lock keeps what Checkout gives for a version in the cache, whoever prunes that, until release is called.
func (c *Cache) Lock(ctx context.Context, v *spec.Version) (release func(), err error) {
	dir, err := checkoutDir(v)
	if err != nil {
		return nil, err
	}
	unlock, err := cache.Use(ctx, dir)
	if err != nil {
		return nil, err
	}
	return func() {
		unlock()
		select {
		case c.released <- struct{}{}:
		default:
		}
	}, nil
}

// Prune takes out of this host's cache what the mesh has removed or replaced, until ctx ends. Every
// process tries whenever it lets go of a revision, so the last one to use the files is the one that deletes them.
func (c *Cache) Prune(ctx context.Context) error {
	for {
		last := ctx.Err() != nil
		records, outdated := c.catalog.Records()
		if err := Evict(records, c.catalog.Removed()); err != nil {
			c.log.Warn("old model files stay in the cache", "error", err)
		}
		if last {
			return nil
		}
		select {
		case <-outdated:
		case <-c.released:
		case <-time.After(pruneInterval):
		case <-ctx.Done():
		}
	}
}

// Evict removes the revisions of the mesh's models, present or removed, that no record has, and then what only
// those needed. Another mesh may have the same names. What its replicas hold stays, and the rest they can fetch again.
// Models of other names are left until they are abandoned.
func Evict(records map[string]registry.Record, removed map[string]bool) error {
	root, err := cache.Dir()
	if err != nil {
		return nil //nolint:nilerr // A user without a cache has nothing in it.
	}
	p := &pruner{records: records, removed: removed, current: map[string]bool{}}
	models, digests := filepath.Join(root, cache.Models), registry.Digests(records)
	for _, v := range registry.Versions(records) {
		p.current[checkoutName(v)] = true
		for _, file := range v.HubFiles {
			if file.URL != "" {
				digests[file.ETag] = true
			}
		}
		cache.Touch(filepath.Join(models, checkoutName(v))) // Or other meshes would take it for abandoned.
	}
	keepsBlob := func(entry string) bool { return digests[filepath.Base(entry)] || cache.IsLinked(entry) }
	return errors.Join(cache.Protect(), cache.EvictFrom(models, p.keepsCheckout),
		cache.EvictFrom(filepath.Join(root, cache.Blobs), keepsBlob), p.pruneEnvironments(filepath.Join(root, cache.Python)))
}

type pruner struct {
	records map[string]registry.Record
	removed map[string]bool
	// current has the names of the checkouts that the records need.
	current map[string]bool
}

func (p *pruner) isRegistered(model string) bool { return len(p.records[model].States()) > 0 }

func (p *pruner) isRemoved(model string) bool { return p.removed[model] && !p.isRegistered(model) }

func isAbandoned(lastUsed time.Time) bool { return time.Since(lastUsed) > abandonedAfter }

func (p *pruner) keepsCheckout(entry string) bool {
	name := filepath.Base(entry)
	switch model := cache.ModelOf(name); {
	case p.isRemoved(model):
		return false
	case p.current[name] || !cache.TracksUse(entry):
		return true
	default:
		return !p.isRegistered(model) && !isAbandoned(cache.LastUsed(entry))
	}
}

// pruneEnvironments evicts the Python environments that no owner needs.
//
// An owner is a revision that has used the environment. It needs it for as long as its checkout is in the cache,
// which covers every revision that is loaded. After that the environment is kept for the owner's model, whose next
// revision is likely to need the same packages. A model of this mesh keeps the last environments that it has used,
// a removed one none, and any other those that it has not abandoned.
func (p *pruner) pruneEnvironments(area string) error {
	entries, err := cache.Entries(area)
	uses := latestUses(entries)
	for _, entry := range entries {
		needs := func(owner cache.Owner) bool {
			model := cache.ModelOf(owner.Name)
			rank := slices.Index(uses[model], use{entry, owner.Name})
			switch {
			case owner.CheckedOut:
				return true
			case rank < 0 || p.isRemoved(model):
				return false
			case p.isRegistered(model):
				return rank < keptEnvironments
			default:
				return !isAbandoned(owner.Used)
			}
		}
		keeps := func() bool {
			owners := cache.Owners(entry)
			if len(owners) == 0 {
				return !cache.TracksUse(entry) || !isAbandoned(cache.LastUsed(entry))
			}
			return slices.ContainsFunc(owners, needs)
		}
		if keeps() {
			err = errors.Join(err, cache.KeepOwners(entry, needs))
		} else {
			err = errors.Join(err, cache.Evict(entry, keeps))
		}
	}
	return err
}

// use is one owner of one environment.
type use struct{ environment, owner string }

// latestUses gives, by model, its last use of each environment that was built, the latest first.
func latestUses(environments []string) map[string][]use {
	var all []use
	times := map[use]time.Time{}
	for _, environment := range environments {
		if !cache.IsBuilt(environment) {
			continue
		}
		for _, owner := range cache.Owners(environment) {
			u := use{environment, owner.Name}
			all, times[u] = append(all, u), owner.Used
		}
	}
	slices.SortStableFunc(all, func(a, b use) int { return times[b].Compare(times[a]) })
	uses := map[string][]use{}
	for _, u := range all {
		model := cache.ModelOf(u.owner)
		if !slices.ContainsFunc(uses[model], func(later use) bool { return later.environment == u.environment }) {
			uses[model] = append(uses[model], u)
		}
	}
	return uses
}

func checkoutName(v *spec.Version) string { return cache.CheckoutName(v.Model, v.Revision) }
