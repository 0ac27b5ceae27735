package pixels_test

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"hash/crc32"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/image/tiff"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func encodePNG(t testing.TB, m image.Image) []byte {
	var file bytes.Buffer
	require.NoError(t, png.Encode(&file, m))
	return file.Bytes()
}

func blackPNG(t testing.TB, width, height int) []byte {
	return encodePNG(t, image.NewGray(image.Rect(0, 0, width, height)))
}

// claimingPNG has the given size in its header, and the data of one pixel.
func claimingPNG(t testing.TB, width, height uint32) []byte {
	file := blackPNG(t, 1, 1)
	binary.BigEndian.PutUint32(file[16:], width)
	binary.BigEndian.PutUint32(file[20:], height)
	binary.BigEndian.PutUint32(file[29:], crc32.ChecksumIEEE(file[12:29]))
	return file
}

func TestValues(t *testing.T) {
	file := encodePNG(t, &image.NRGBA{Pix: []uint8{255, 51, 0, 255, 102, 153, 204, 255}, Stride: 8, Rect: image.Rect(0, 0, 2, 1)})
	for with, want := range map[string]struct {
		datatype tensor.Datatype
		shape    tensor.Shape
		values   []float64
	}{
		`{}`:                                  {tensor.FP32, tensor.Shape{1, 3, 1, 2}, []float64{1, 0.4, 0.2, 0.6, 0, 0.8}},
		`{"layout": "nhwc"}`:                  {tensor.FP32, tensor.Shape{1, 1, 2, 3}, []float64{1, 0.2, 0, 0.4, 0.6, 0.8}},
		`{"mean": 0.5, "std": 0.5}`:           {tensor.FP32, tensor.Shape{1, 3, 1, 2}, []float64{1, -0.2, -0.6, 0.2, -1, 0.6}},
		`{"color": "bgr", "mean": [1, 0, 0]}`: {tensor.FP32, tensor.Shape{1, 3, 1, 2}, []float64{-1, -0.2, 0.2, 0.6, 1, 0.4}},

		`{"datatype": "FP16", "std": [1, 2, 4]}`: {tensor.FP16, tensor.Shape{1, 3, 1, 2}, []float64{1, 0.4, 0.1, 0.3, 0, 0.2}},
		`{"datatype": "UINT8", "color": "gray"}`: {tensor.Uint8, tensor.Shape{1, 1, 1, 2}, []float64{106, 144}},
	} {
		got := load(t, with).Outputs(t, images(file))[0]
		require.Equal(t, want.datatype, got.Datatype, with)
		require.Equal(t, want.shape, got.Shape, with)
		require.InDeltaSlice(t, want.values, got.Float64s(), 2e-4, with)
	}
}

func TestPremultipliedAlphaIsUndone(t *testing.T) {
	m := image.NewRGBA(image.Rect(0, 0, 1, 1))
	m.SetRGBA(0, 0, color.RGBA{R: 85, G: 17, A: 85})
	var file bytes.Buffer
	require.NoError(t, tiff.Encode(&file, m, nil))
	require.Equal(t, []byte{255, 51, 0}, load(t, `{"datatype": "UINT8"}`).Outputs(t, images(file.Bytes()))[0].Data)
}

func TestRowsAreIndependent(t *testing.T) {
	read := fixtures(t)
	files := [][]byte{read("wide.png"), read("gray.jpg"), read("turn6.webp")}
	op := load(t, `{"resize": 9, "crop": 7, "datatype": "FP16"}`)
	together := op.Outputs(t, images(files...))[0]
	for i, row := range together.SplitRows([]int{1, 1, 1}) {
		require.Equal(t, op.Outputs(t, images(files[i]))[0], row)
	}
	require.Equal(t, tensor.Shape{0, 3, 7, 7}, op.Outputs(t, images())[0].Shape)
	require.Contains(t, op.Failure(t, infer.InvalidInput, images(files[0], nil)), "image 1 is empty")
}

func TestPadSaysWhereTheImageIs(t *testing.T) {
	outputs := load(t, `{"resize": [20, 40], "fit": "pad"}`).Outputs(t, images(blackPNG(t, 80, 20), blackPNG(t, 5, 10), blackPNG(t, 4000, 1)))
	require.Equal(t, []float32{0.5, 2, 0.01}, tensor.Values[float32](outputs[1]))
	require.Equal(t, []float32{0, 5, 15, 0, 0, 10}, tensor.Values[float32](outputs[2]))
}

func TestImagesOfDifferentSizesCannotShareATensor(t *testing.T) {
	op := load(t, `{"resize": 4}`)
	require.Equal(t, tensor.Shape{2, 3, 4, 8}, op.Outputs(t, images(blackPNG(t, 20, 10), blackPNG(t, 2, 1)))[0].Shape)
	require.Contains(t, op.Failure(t, infer.InvalidInput, images(blackPNG(t, 20, 10), blackPNG(t, 10, 20))), "8x4 and image 1 at 4x8")
}

func TestLimitsAreCheckedBeforeDecoding(t *testing.T) {
	for _, c := range []struct {
		with  string
		files [][]byte
		want  string
	}{
		{`{"resize": [8, 8]}`, [][]byte{claimingPNG(t, 60000, 60000)}, "60000x60000, or 3600000000 pixels; the model's max_pixels is 64000000"},
		{`{"max_pixels": 99}`, [][]byte{claimingPNG(t, 10, 10)}, "max_pixels is 99"},
		{`{"resize": [8, 8]}`, [][]byte{claimingPNG(t, 1, 50_000_000)}, "the limit for a side is 65535"},
		{`{"resize": 256}`, [][]byte{claimingPNG(t, 1, 60000)}, "would come out at 256x15360000"},
		{`{"resize": [224, 224]}`, slices.Repeat([][]byte{claimingPNG(t, 8, 8)}, 446), "send at most 445 at once"},
	} {
		require.Contains(t, load(t, c.with).Failure(t, infer.TooLarge, images(c.files...)), c.want)
	}
	load(t, `{"max_pixels": 100}`).Outputs(t, images(blackPNG(t, 10, 10)))
}

func TestThinImagesCostNoMoreThanTheirOutput(t *testing.T) {
	for _, with := range []string{`{"resize": 256, "crop": 224}`, `{"resize": [224, 224], "fit": "crop"}`, `{"resize": [224, 224]}`} {
		got := load(t, with).Outputs(t, images(blackPNG(t, 1, 60000), blackPNG(t, 60000, 1)))[0]
		require.Equal(t, tensor.Shape{2, 3, 224, 224}, got.Shape)
	}
}

func TestErrorsSayWhatArrived(t *testing.T) {
	read, op := fixtures(t), load(t, `{}`)
	encoded := base64.StdEncoding.EncodeToString(read("420.jpg"))
	for _, c := range [][2]string{
		{"", "the image is empty"},
		{string(read("unsupported.avif")), "AVIF"},
		{string(read("unsupported.tiff")), "is a kind of TIFF that cannot be read"},
		{"\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic", "HEIC"},
		{"\x00\x00\x00\x18ftypmp42\x00\x00\x00\x00mp42isom", "a video"},
		{`<?xml version="1.0"?><svg xmlns="http://www.w3.org/2000/svg"/>`, "SVG"},
		{"%PDF-1.7\n", "PDF"},
		{encoded, "a JPEG as base64 text"},
		{"data:image/jpeg;base64," + encoded, "a data: URL"},
		{"https://example.com/cat.jpg", "a URL, which is not fetched"},
		{"<!DOCTYPE html><title>404</title>", "an HTML page"},
		{`{"image": 1}`, "JSON"},
		{"BMW.jpg", `text ("BMW.jpg")`},
		{string(bytes.ToValidUTF8(read("rgb.png"), []byte("\uFFFD"))), "handled as text"},
		{"PK\x03\x04rest", "application/zip"},
		{"\x01\x02\x03", "3 bytes that start with 01 02 03"},
	} {
		require.Contains(t, op.Failure(t, infer.InvalidInput, images([]byte(c[0]))), c[1])
	}
}

func TestTruncatedFiles(t *testing.T) {
	read, op := fixtures(t), load(t, `{}`)
	for _, name := range []string{"420.jpg", "progressive.jpg", "rgb.png", "palette.gif", "rgb.bmp", "rgb.tiff", "rgb.webp", "lossy.webp"} {
		file := read(name)
		for _, length := range []int{30, len(file) / 2, len(file) - 30} {
			require.Contains(t, op.Failure(t, infer.InvalidInput, images(file[:length])), "cut short", "%s at %d", name, length)
		}
	}
}

func TestStopsWhenCancelled(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err := load(t, `{}`).Run(ctx, images(blackPNG(t, 8, 8)))
	require.ErrorIs(t, err, context.Canceled)
}

func FuzzAnyFileGivesPixelsOrABadRequest(f *testing.F) {
	read := fixtures(f)
	for _, name := range []string{"turn6.jpg", "progressive.jpg", "cmyk.jpg", "turn5.png", "transparent.gif", "palette.bmp", "cmyk.tiff", "inset.webp", "lossy-alpha.webp"} {
		f.Add(read(name))
	}
	// These reach what is read beyond the standard library's decoders.
	var cases []struct{ File string }
	require.NoError(f, json.Unmarshal(read("cases.json"), &cases))
	for _, c := range cases {
		if strings.HasPrefix(c.File, "odd-") {
			f.Add(read(c.File))
		}
	}
	op := load(f, `{"resize": 6, "crop": 5, "filter": "bicubic", "max_pixels": 10000}`)
	f.Fuzz(func(t *testing.T, file []byte) {
		if _, err := op.Run(t.Context(), images(file)); err != nil {
			require.True(t, infer.AsError(err).Code.BadRequest(), err)
		}
	})
}

func BenchmarkImage(b *testing.B) {
	photo := func(width, height int) []byte {
		m, noise := image.NewRGBA(image.Rect(0, 0, width, height)), rand.New(rand.NewPCG(1, 2))
		for i := range m.Pix {
			m.Pix[i] = uint8(i/4%width*200/width + noise.IntN(32))
		}
		var file bytes.Buffer
		require.NoError(b, jpeg.Encode(&file, m, &jpeg.Options{Quality: 85}))
		return file.Bytes()
	}
	for _, c := range []struct {
		name, with string
		file       []byte
	}{
		{"png-8x8", `{"resize": [8, 8], "color": "gray"}`, blackPNG(b, 8, 8)},
		{"jpeg-640x480", `{"resize": 256, "crop": 224}`, photo(640, 480)},
		{"jpeg-4000x3000", `{"resize": 256, "crop": 224}`, photo(4000, 3000)},
	} {
		b.Run(c.name, func(b *testing.B) {
			op, input := load(b, c.with), images(c.file)
			b.ReportAllocs()
			for b.Loop() {
				if _, err := op.Run(b.Context(), input); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}
