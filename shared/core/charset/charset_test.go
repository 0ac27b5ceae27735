package charset_test

import (
	"bytes"
	"io"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

func decode(t *testing.T, name, data string) (string, error) {
	encoding, err := charset.Lookup(name)
	require.NoError(t, err)
	text, err := encoding.Decode([]byte(data))
	return string(text), err
}

func TestTheMarkOrTheNameDecides(t *testing.T) {
	for _, c := range [][3]string{
		{"", "", ""},
		{"", "Př\ufffd", "Př\ufffd"},
		{"UTF-8", "Př\ufffd", "Př\ufffd"},
		{"", "\ufeffPř", "Př"},
		{"", "\xff\xfeP\x00\x59\x01", "Př"},
		{"", "\xfe\xff\x00P\x01\x59", "Př"},
		{"cp1250", "P\xf8", "Př"},
		{"windows-1252", "P\xf8", "Pø"},
		{"utf-16le", "P\x00\x59\x01", "Př"},
		{"shift_jis", "\x8c\xea", "語"},
		{"windows-1252", "\ufeffPř\ufffd", "Př\ufffd"},
	} {
		text, err := decode(t, c[0], c[1])
		require.NoError(t, err, "%q", c)
		require.Equal(t, c[2], text, "%q", c)
	}
}

func TestAnythingElseIsRefusedByItsLine(t *testing.T) {
	for _, c := range [][3]string{
		{"", "a\nP\xf8erov", "line 2 is not UTF-8 text"},
		{"", "a\r\nb\rc\n\xc5", "line 4 is not UTF-8 text"},
		{"", "\ufeffa\n\xf8", "line 2 is not UTF-8 text"},
		{"", "a\x00\n\x00", "line 1 is not UTF-8 text: it has a NUL"},
		{"shift_jis", "a\n\x8c\n", "line 2 is not Shift JIS text"},
		{"windows-1250", "a\n\n\x81", "line 3 is not Windows 1250 text"},
	} {
		_, err := decode(t, c[0], c[1])
		require.ErrorContains(t, err, c[2], "%q", c)
	}
	_, err := charset.Lookup("ansi")
	require.ErrorContains(t, err, `"ansi" is not an encoding`)
}

// A stream gives what the same bytes give at once, and the two checks agree.
func FuzzDecode(f *testing.F) {
	for _, data := range []string{"", "é\r\n", "\xff\xfea\x00\x00\xd8", "\xfe\xff", "\ufeff\x8c", "a\x00"} {
		f.Add([]byte(data))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		for _, name := range []string{"", "shift_jis", "utf-16be"} {
			encoding, err := charset.Lookup(name)
			require.NoError(t, err)
			streamed, err := io.ReadAll(encoding.Reader(iotest.OneByteReader(bytes.NewReader(data))))
			require.NoError(t, err)
			text, err := encoding.Decode(data)
			require.Equal(t, string(text), string(streamed))
			require.Equal(t, err == nil, charset.Valid(string(text)))
		}
	})
}
