package jpegdec_test

import (
	"archive/zip"
	"bytes"
	"context"
	"image"
	"image/jpeg"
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

func sizeOf(file []byte) image.Point {
	config, _ := jpeg.DecodeConfig(bytes.NewReader(file))
	return image.Pt(config.Width, config.Height)
}

func TestTakesOnlyWholeFilesOfTheGivenSize(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	for i, file := range ordinary(t) {
		takes := func(ctx context.Context, data []byte, size image.Point) bool {
			_, ok := jpegdec.Decode(ctx, data, size)
			return ok
		}
		size := sizeOf(file)
		require.True(t, takes(t.Context(), file, size), i)
		require.False(t, takes(ended, file, size), i)
		require.False(t, takes(t.Context(), file, size.Add(image.Pt(0, 1))), i)
		for length := 0; length < len(file); length += 7 {
			require.False(t, takes(t.Context(), file[:length], size), "file %d at %d", i, length)
		}
	}
}

// The caller recovers from panics, so its own fuzzing would not show one.
func FuzzAnyFileIsDecodedOrDeclined(f *testing.F) {
	for _, file := range ordinary(f) {
		f.Add(file)
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		size := sizeOf(file)
		if size.X*size.Y > 1<<16 {
			size = image.Pt(1, 1)
		}
		if m, ok := jpegdec.Decode(t.Context(), file, size); ok {
			require.Equal(t, size, m.Bounds().Size())
			require.NotNil(t, m.At(size.X-1, size.Y-1))
		}
	})
}
