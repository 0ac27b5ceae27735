package checkout

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

const longAgo = abandonedAfter + time.Hour

// testCache makes entries from readable names, and remembers which of them should outlast a pruning.
type testCache struct {
	t     *testing.T
	root  string
	stays map[string]bool
	names map[string]string
}

func newTestCache(t *testing.T) *testCache {
	c := &testCache{t: t, root: t.TempDir(), stays: map[string]bool{}, names: map[string]string{}}
	t.Setenv("JETINFER_CACHE", c.root)
	for _, area := range []string{cache.Models, cache.Blobs, cache.Python} {
		require.NoError(t, os.Mkdir(filepath.Join(c.root, area), 0o700))
	}
	return c
}

func hexOf(name string, digits int) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(name)))[:digits]
}

func revisionOf(model, name string) string { return cache.CheckoutName(model, hexOf(name, 32)) }

func (c *testCache) entry(area, file, name string, stays bool) string {
	path := filepath.Join(c.root, area, file)
	c.stays[path], c.names[path] = stays, area+" "+name
	return path
}

func (c *testCache) hold(entry string) (release func()) {
	release, err := cache.Use(c.t.Context(), entry)
	require.NoError(c.t, err)
	return release
}

func (c *testCache) age(path string, age time.Duration) {
	require.NoError(c.t, os.Chtimes(path, time.Time{}, time.Now().Add(-age)))
}

func (c *testCache) checkout(model, name string, age time.Duration, stays bool) string {
	entry := c.entry(cache.Models, revisionOf(model, name), model+" "+name, stays)
	require.NoError(c.t, os.Mkdir(entry, 0o700))
	c.hold(entry)()
	c.age(entry+".use", age)
	return entry
}

// environment takes how long ago each owner used it.
func (c *testCache) environment(name string, stays bool, owners map[string]time.Duration) string {
	entry := c.entry(cache.Python, "3.12-"+hexOf(name, 24), name, stays)
	defer c.hold(entry)()
	require.NoError(c.t, cache.Build(c.t.Context(), entry, func() error { return nil }))
	for owner, age := range owners {
		require.NoError(c.t, cache.AddOwner(entry, owner))
		c.age(filepath.Join(entry+".owners", owner), age)
	}
	return entry
}

func (c *testCache) check() {
	for path, want := range c.stays {
		_, err := os.Stat(path)
		require.Equal(c.t, want, err == nil, c.names[path])
	}
}

// pruneForMesh acts for a mesh that has revision "now" of model a, and has removed b.
func (c *testCache) pruneForMesh() {
	a := &spec.Model{Versions: []*spec.Version{{Model: "a", Revision: hexOf("now", 32), Files: []spec.File{{Digest: hexOf("wanted", 64)}}}}}
	require.NoError(c.t, Evict(map[string]registry.Record{"a": {Active: a}}, map[string]bool{"b": true}))
	c.check()
}

func TestPruningTakesOnlyWhatTheMeshHasDroppedOrNobodyUses(t *testing.T) {
	c := newTestCache(t)
	now := c.checkout("a", "now", longAgo, true)
	require.NoError(t, os.Remove(c.checkout("a", "untracked", longAgo, true)+".use"))
	defer c.hold(c.checkout("a", "replaced, but loaded", 0, true))()
	defer c.hold(c.checkout("b", "loaded", 0, true))()
	for blob, checkout := range map[string]string{
		"removed": c.checkout("b", "removed", 0, false), "abandoned": c.checkout("c", "abandoned", longAgo, false),
		"linked": c.checkout("b-c", "another mesh's", time.Hour, true), "wanted": c.checkout("a", "replaced", 0, false),
	} {
		path := c.entry(cache.Blobs, hexOf(blob, 64), blob, blob == "linked" || blob == "wanted")
		require.NoError(t, os.WriteFile(path, nil, 0o444))
		require.NoError(t, os.Link(path, filepath.Join(checkout, "file")))
	}
	c.pruneForMesh()
	require.Less(t, time.Since(cache.LastUsed(now)), abandonedAfter, "other meshes must see that it is wanted")
}

func TestEnvironmentsGoWhenNoModelNeedsThem(t *testing.T) {
	type owners = map[string]time.Duration
	c := newTestCache(t)
	defer c.hold(c.checkout("a", "loaded", 0, true))()
	defer c.hold(c.checkout("b", "loaded", 0, true))()
	latest := c.environment("the latest", true, owners{revisionOf("a", "5"): longAgo, revisionOf("a", "4"): 2 * longAgo})
	c.environment("the one before", true, owners{revisionOf("a", "3"): 3 * longAgo})
	c.environment("older", false, owners{revisionOf("a", "2"): 4 * longAgo})
	c.environment("older, but loaded", true, owners{revisionOf("a", "loaded"): 5 * longAgo})
	c.environment("older, but shared", true, owners{revisionOf("a", "1"): 6 * longAgo, revisionOf("c", "1"): time.Hour})
	require.NoError(t, os.Remove(c.environment("half built", false, owners{revisionOf("a", "6"): 0})+".complete"))
	building := c.environment("being built", true, owners{revisionOf("a", "7"): 0})
	require.NoError(t, os.Remove(building+".complete"))
	defer c.hold(building)()
	c.environment("of a removed model", false, owners{revisionOf("b", "1"): 0})
	c.environment("of a removed model that is loaded", true, owners{revisionOf("b", "loaded"): 0})
	c.environment("plain", true, owners{revisionOf("b", "2"): 0, cache.Anyone: 0})
	c.environment("abandoned", false, owners{revisionOf("c", "2"): longAgo, cache.Anyone: longAgo})
	untracked := c.environment("untracked", true, nil)
	require.NoError(t, os.Remove(untracked+".use"))
	c.age(untracked, longAgo)
	c.pruneForMesh()
	require.Len(t, cache.Owners(latest), 1, "the owners must not grow with every push")
}

func TestPruningOnRequestLeavesWhatIsInUseOrNotTheCaches(t *testing.T) {
	type owners = map[string]time.Duration
	c := newTestCache(t)
	defer c.hold(c.checkout("a", "loaded", 0, true))()
	c.environment("in use", true, owners{revisionOf("a", "loaded"): longAgo})
	c.checkout("a", "old", 2*time.Hour, false)
	recent, idle := c.checkout("a", "recent", 0, true), c.environment("idle", true, owners{revisionOf("a", "recent"): 0})
	for area, name := range map[string]string{cache.Models: "my-own", cache.Blobs: "notes", cache.Python: "host-0123456789abcdef"} {
		require.NoError(t, os.Mkdir(c.entry(area, name, name, true), 0o700))
	}
	require.NoError(t, cache.Prune(c.root, time.Hour))
	c.check()
	c.stays[recent], c.stays[idle] = false, false
	require.NoError(t, cache.Prune(c.root, 0))
	c.check()
}
