package modeldir

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	defaultCacheTTL   = 10 * time.Minute
	defaultCacheBytes = 256 * mebibyte
	defaultShare      = 0.1
	// defaultTolerance allows for the order in which a runtime adds up float32s, which the size of a batch may change.
	defaultTolerance = 1e-4
)

// cacheConfig is true, false or the limits.
type cacheConfig struct {
	enabled bool
	limits  struct {
		TTL      *time.Duration `json:"ttl"`
		MaxBytes *byteSize      `json:"max_bytes"`
		Shared   bool           `json:"shared"`
	}
}

func (c *cacheConfig) decodeNode(n *node, path []string) (err error) {
	c.enabled, err = decodeSwitch(n, &c.limits, path, "{ttl: 10m}")
	return err
}

type shadowConfig struct {
	Version   *int     `json:"version"`
	Share     *float64 `json:"share"`
	Tolerance *float64 `json:"tolerance"`
}

// setCache needs the version's delivery, which a runtime may have decided.
func (b *Builder) setCache() error {
	c := b.config.Cache
	if !c.enabled {
		return nil
	}
	if key := unrepeatable(b.Version); key != "" && b.doc.fromTriton("cache") {
		b.draft.ignore("response_cache (not for a model with ordering, sequences or streams)")
		return nil
	} else if key != "" {
		return failf(at("cache"), "cannot be declared with %s, where every request must reach the model", key)
	}
	maxBytes := defaultCacheBytes
	b.Cache = &spec.Cache{TTL: defaultCacheTTL, Shared: c.limits.Shared}
	err := cmp.Or(
		setWithin(&b.Cache.TTL, c.limits.TTL, at("cache", "ttl"), time.Millisecond, 365*day),
		setWithin(&maxBytes, c.limits.MaxBytes, at("cache", "max_bytes"), mebibyte/16, 1024*gibibyte),
	)
	b.Cache.MaxBytes = int64(maxBytes)
	return err
}

// unrepeatable names the key that keeps all of a version's requests from being cached or copied, if there is one.
func unrepeatable(v *spec.Version) string {
	switch {
	case v.RunsOnce():
		return deliveryKey(v)
	case v.Ordered:
		return "ordered"
	}
	return ""
}

func setTraffic(model *spec.Model, traffic map[int]int) error {
	if traffic == nil {
		return nil
	}
	sum := 0
	for _, number := range slices.Sorted(maps.Keys(traffic)) {
		path, weight := at("traffic", fmt.Sprint(number)), traffic[number]
		if _, err := model.Version(number); err != nil {
			return failf(path, "names a version that does not exist: %v", err)
		}
		if err := checkRange(path, weight, 0, maxTrafficWeight); err != nil {
			return err
		}
		sum += weight
	}
	if sum == 0 {
		return failf(at("traffic"), "adds up to 0; give at least one version a weight above 0")
	}
	model.Traffic = traffic
	return nil
}

// setShadow follows setTraffic. Without `traffic`, it gives all of that to the highest of the other versions.
func setShadow(model *spec.Model, c *shadowConfig) error {
	if c == nil {
		return nil
	}
	if c.Version == nil {
		return failf(at("shadow"), "needs version, as in {version: 2, share: 0.1}")
	}
	shadow, path := spec.Shadow{Version: *c.Version, Share: defaultShare, Tolerance: defaultTolerance}, at("shadow", "version")
	v, err := model.Version(shadow.Version)
	others := slices.DeleteFunc(slices.Clone(model.Versions), func(other *spec.Version) bool { return other == v })
	switch {
	case err != nil:
		return failf(path, "names a version that does not exist: %v", err)
	case len(others) == 0:
		return failf(path, "is the model's only version, which leaves none to answer callers; put the two in folders such as 1/ and 2/")
	case model.Traffic[v.Number] > 0:
		return failf(path, "is %d, which also has a weight in traffic; remove shadow to let it answer callers, or remove that weight", v.Number)
	case model.Traffic == nil:
		model.Traffic = map[int]int{others[len(others)-1].Number: 1}
	}
	for _, involved := range append(model.Defaults(), v) {
		if key := unrepeatable(involved); key != "" {
			return failf(at("shadow"), "cannot be declared, since version %d has %s, whose requests cannot be copied", involved.Number, key)
		}
	}
	err = cmp.Or(
		setWithin(&shadow.Share, c.Share, at("shadow", "share"), 0, 1),
		setWithin(&shadow.Tolerance, c.Tolerance, at("shadow", "tolerance"), 0, 1),
	)
	model.Shadow = shadow
	return err
}
