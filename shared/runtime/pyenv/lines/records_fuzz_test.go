package lines

import (
	"log/slog"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
)

func FuzzRecords(f *testing.F) {
	for _, seed := range []string{"\x1e30 a\x1fb\nplain", "\x1e-5 ", "\x1e99999999999999999999 \xff"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, output []byte) {
		w := NewLevelWriter(func(level slog.Level, text string) {
			require.True(t, level >= slog.LevelDebug && level <= slog.LevelError && utf8.ValidString(text))
		})
		_, _ = w.Write(output)
		w.Flush()
	})
}
