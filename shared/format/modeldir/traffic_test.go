package modeldir_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

func TestCacheKey(t *testing.T) {
	usual := &spec.Cache{TTL: 10 * time.Minute, MaxBytes: 256 << 20}
	for yaml, want := range map[string]*spec.Cache{
		"cache: false": nil,
		"cache: true":  usual,
		"cache: {ttl: 5s, max_bytes: 1MiB, shared: true}": {TTL: 5 * time.Second, MaxBytes: 1 << 20, Shared: true},
	} {
		require.Equal(t, want, python(signature+yaml).version(t).Cache, yaml)
	}
	require.Contains(t, python(signature+"cache: true\nsequence: true").failure(t), "cache cannot be declared with sequence")
	require.Contains(t, python(signature+"cache: {ttl: 10}").failure(t), "cache.ttl must be a duration with its unit")

	for config, want := range map[string]*spec.Cache{
		"response_cache { enable: true }":                                               usual,
		"response_cache { enable: false }":                                              nil,
		"response_cache { enable: true }\ndynamic_batching { preserve_ordering: true }": nil,
	} {
		require.Equal(t, want, tree{"m/1/model.onnx": dynamicONNX(), "m/config.pbtxt": config}.version(t).Cache, config)
	}
}

func TestShadowKey(t *testing.T) {
	three := func(yaml string) tree {
		return tree{"m/1/model.py": "", "m/2/model.py": "", "m/3/model.py": "", "m/model.yaml": signature + yaml}
	}
	model := load(t, three("shadow: {version: 3}").write(t))[0].Model
	require.Equal(t, spec.Shadow{Version: 3, Share: 0.1, Tolerance: 1e-4}, model.Shadow)
	require.Equal(t, model.Versions[1:2], model.Defaults())

	for yaml, want := range map[string]string{
		"shadow: {share: 1}":                          "shadow needs version",
		"shadow: {version: 4}":                        "shadow.version names a version that does not exist",
		"shadow: {version: 3, share: 10}":             "shadow.share is 10; it must be from 0 to 1",
		"shadow: {version: 3}\ntraffic: {2: 9, 3: 1}": "also has a weight in traffic",
		"shadow: {version: 3}\nsequence: true":        "version 2 has sequence",
	} {
		require.Contains(t, three(yaml).failure(t), want)
	}
	require.Contains(t, python(signature+"shadow: {version: 1}").failure(t), "only version")
}
