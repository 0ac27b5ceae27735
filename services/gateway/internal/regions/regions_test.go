package regions

import (
	"math"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// newTable has one object, and shop's region "r" of the bytes "23456789" in it.
func newTable(t *testing.T) (table *Table, object string) {
	dir := filepath.Join(t.TempDir(), "shm")
	require.NoError(t, os.Mkdir(dir, 0o700))
	table, object = NewTable(dir), filepath.Join(dir, "object")
	require.NoError(t, os.WriteFile(object, []byte("0123456789ab"), 0o600))
	require.NoError(t, table.Register("shop", "r", codec.Registration{Key: "/object", Offset: 2, Size: 8}))
	t.Cleanup(func() { require.NoError(t, table.Unregister("shop", "")) })
	return table, object
}

func request(table *Table, holder string) codec.Regions {
	budget := ingress.NewBudget(10, 0)
	return table.For(holder, budget, budget.Reserve("", holder))
}

func requireRefusal(t *testing.T, err error, code infer.Code, text string) {
	t.Helper()
	require.ErrorContains(t, err, text)
	require.Equal(t, code, infer.AsError(err).Code)
}

func TestOnlyAPartOfANamedObjectIsRegistered(t *testing.T) {
	table, object := newTable(t)
	dir := filepath.Dir(object)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "..", "outside"), []byte("secret"), 0o600))
	require.NoError(t, os.Symlink("../outside", filepath.Join(dir, "link")))
	require.NoError(t, syscall.Mkfifo(filepath.Join(dir, "pipe"), 0o600))
	for key, text := range map[string]string{
		"": "not the name", "/": "not the name", "..": "not the name", "/../outside": "not the name", "a\x00b": "not the name",
		"link": "cannot open", "missing": "cannot open", "pipe": "does not name", "/sem.lock": "semaphore",
	} {
		requireRefusal(t, table.Register("shop", "new", codec.Registration{Key: key, Size: 1}), infer.InvalidInput, text)
	}
	for _, part := range [][2]uint64{{0, 13}, {12, 1}, {13, 1}, {math.MaxUint64, 2}, {2, math.MaxUint64}} {
		requireRefusal(t, table.Register("shop", "new", codec.Registration{Key: "object", Offset: part[0], Size: part[1]}), infer.InvalidInput, "has 12")
	}
	requireRefusal(t, table.Register("shop", "new", codec.Registration{Key: "object"}), infer.InvalidInput, "above 0")
	requireRefusal(t, table.Register("shop", "r", codec.Registration{Key: "object", Size: 1}), infer.InvalidInput, "already")
	for i := range maxPerHolder - 1 {
		require.NoError(t, table.Register("shop", strconv.Itoa(i), codec.Registration{Key: "object", Size: 12}))
	}
	requireRefusal(t, table.Register("shop", "new", codec.Registration{Key: "object", Size: 1}), infer.TooLarge, "limit")
}

func TestAnotherHolderCannotReachARegion(t *testing.T) {
	table, object := newTable(t)
	require.NoError(t, os.Link(object, object+"2"))
	for _, key := range []string{"object", "object2"} {
		requireRefusal(t, table.Register("lab", "mine", codec.Registration{Key: key, Size: 1}), infer.Forbidden, "another key")
	}
	_, err := request(table, "lab").Read(codec.Span{Region: "r", Size: 1})
	requireRefusal(t, err, infer.InvalidInput, "no shared memory region")
	seen, err := table.Status("lab", "")
	require.NoError(t, err)
	require.Empty(t, seen)
	require.NoError(t, table.Unregister("lab", ""))
	_, err = table.Status("shop", "r")
	require.NoError(t, err)
}

func TestSpansStayWithinTheirRegion(t *testing.T) {
	table, object := newTable(t)
	regions := request(table, "shop")
	for _, part := range [][2]int64{{0, 9}, {8, 1}, {-1, 2}, {1, -1}, {math.MaxInt64, 2}, {2, math.MaxInt64}} {
		span := codec.Span{Region: "r", Offset: part[0], Size: part[1]}
		_, err := regions.Read(span)
		requireRefusal(t, err, infer.InvalidInput, "do not lie within")
		_, err = regions.Target(span)
		requireRefusal(t, err, infer.InvalidInput, "do not lie within")
	}
	span := codec.Span{Region: "r", Offset: 1, Size: 7}
	data, err := regions.Read(span)
	require.NoError(t, err)
	require.Equal(t, "3456789", string(data))
	_, err = regions.Read(span)
	requireRefusal(t, err, infer.TooLarge, "--max-request-size")

	write, err := regions.Target(span)
	require.NoError(t, err)
	require.NoError(t, write([]byte("xyz")))
	data, err = os.ReadFile(object)
	require.NoError(t, err)
	require.Equal(t, "012xyz6789ab", string(data))

	require.NoError(t, os.Truncate(object, 4))
	requireRefusal(t, write([]byte("xyz")), infer.InvalidInput, "has shrunk")
	_, err = request(table, "shop").Read(span)
	requireRefusal(t, err, infer.InvalidInput, "has shrunk")
	require.NoError(t, table.Unregister("shop", "r"))
	requireRefusal(t, write([]byte("x")), infer.InvalidInput, "was unregistered")
}
