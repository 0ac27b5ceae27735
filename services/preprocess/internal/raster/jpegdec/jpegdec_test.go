package jpegdec_test

import (
	"archive/zip"
	"context"
	"io"
	"io/fs"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/jpegdec"
)

// ordinary returns files in every way of coding. The tests of pixels compare their samples with Pillow's.
func ordinary(t testing.TB) (files [][]byte) {
	archive, err := zip.OpenReader("../../pixels/testdata/pillow.zip")
	require.NoError(t, err)
	defer archive.Close()
	names, err := fs.Glob(archive, "coding*.jpg")
	require.NoError(t, err)
	require.NotEmpty(t, names)
	for _, name := range names {
		file, err := fs.ReadFile(archive, name)
		require.NoError(t, err)
		files = append(files, file)
	}
	return files
}

func TestTakesOnlyWholeFiles(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for i, file := range ordinary(t) {
		_, err := jpegdec.Decode(t.Context(), file)
		require.NoError(t, err, i)
		_, err = jpegdec.Decode(ended, file)
		require.ErrorIs(t, err, context.Canceled, i)
		// Only the marker at the very end may be missing.
		for length := 0; length < len(file)-2; length += 7 {
			_, err = jpegdec.Decode(t.Context(), file[:length])
			require.ErrorIs(t, err, io.ErrUnexpectedEOF, "file %d at %d", i, length)
		}
	}
}

// The caller recovers from panics, so its own fuzzing would not show one.
func FuzzAnyFileIsDecodedOrDeclined(f *testing.F) {
	for _, file := range ordinary(f) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		size, err := jpegdec.Size(file)
		if err != nil || size.X*size.Y > 1<<16 {
			return
		}
		if m, err := jpegdec.Decode(t.Context(), file); err == nil {
			require.Equal(t, size, m.Size)
			require.GreaterOrEqual(t, len(m.Planes[0].Samples)*m.Planes[0].Covers.X*m.Planes[0].Covers.Y, size.X*size.Y)
		}
	})
}
