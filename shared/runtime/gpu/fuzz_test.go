package gpu

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// Any list gives devices of the host, each once, and gives the same when it is spelled by UUID.
func FuzzVisible(f *testing.F) {
	for _, list := range []string{"2, 0,", "GPU-AB,0", "GPU-a", "1,-1,0", "MIG-ab", "", ",", "99999999999999999999"} {
		f.Add(list)
	}
	all := []device{{uuid: "GPU-ab"}, {uuid: "GPU-ac"}, {uuid: "GPU-d"}}
	f.Fuzz(func(t *testing.T, list string) {
		chosen, err := visible(all, list)
		require.True(t, err != nil || len(chosen) > 0, "no device, and no reason why")
		var uuids []string
		for _, d := range chosen {
			require.NotContains(t, uuids, d.uuid)
			uuids = append(uuids, d.uuid)
		}
		again, _ := visible(all, strings.Join(uuids, ","))
		require.Equal(t, chosen, again)
	})
}

// Any user of the host can write a reservation's file. None makes a device seem to have more than it has.
func FuzzReservationFile(f *testing.F) {
	for _, members := range []string{
		`"need": {"memory": 4096}, "phase": "busy"`, `"need": {"exclusive": true}, "outside": 1`, `"need": {"memory": -4096}`,
		`"need": {"memory": 9223372036854775807}, "outside": 9223372036854775807`, `"outside": -4096`, `"holds": "", "awaits": "a", "asks": ["b"]`,
	} {
		f.Add([]byte(`{"model": "m", "holds": "a", ` + members + `}`))
	}
	l := ledger{dir: f.TempDir()}
	f.Fuzz(func(t *testing.T, content []byte) {
		file, err := l.newFile()
		require.NoError(t, err)
		defer discard(file)
		_, err = file.Write(content)
		require.NoError(t, err)
		entries, err := l.read()
		require.NoError(t, err)

		b, me := board{uuid: "a", total: gib}, entryOf("me", spec.GPU{Memory: gib + 1}, 1, "")
		b.enter(entries)
		b.outside = b.estimateOutside(nil)
		_, found := vacancy([]board{b}, me)
		require.False(t, found)
		chooseLine([]board{b}, me, false)
		require.Error(t, shortage(me.Need, []board{b}))
	})
}
