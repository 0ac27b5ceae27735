package raster

import (
	"bytes"
	"encoding/binary"
	"image"
	"slices"

	"golang.org/x/image/webp"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster/jpegdec"
)

// The functions here walk a file's chunks only as far as they make sense. Saying
// what is wrong with a file is left to its decoder.

func openJPEG(f *File) (err error) {
	const app1, startOfScan = 0xe1, 0xda
	for rest := f.data[2:]; len(rest) >= 4; {
		// Stray bytes and fill bytes may come between segments.
		if rest[0] != 0xff || rest[1] == 0xff || rest[1] == 0 {
			rest = rest[1:]
			continue
		}
		end := 2 + int(binary.BigEndian.Uint16(rest[2:]))
		if rest[1] == startOfScan || end > len(rest) {
			break
		}
		if rest[1] == app1 && has(rest[:end], 4, exifPrefix) {
			f.orientation = exifOrientation(rest[4:end])
			break
		}
		rest = rest[end:]
	}
	f.canvas, err = jpegdec.Size(f.data)
	return err
}

func openWebP(f *File) error {
	prepareWebP(f)
	config, err := webp.DecodeConfig(bytes.NewReader(f.data))
	f.canvas = image.Pt(max(f.canvas.X, config.Width+f.shift.X), max(f.canvas.Y, config.Height+f.shift.Y))
	return err
}

// prepareWebP hands the decoder the colours of the first frame alone, since it
// cannot read an animation and alpha would be dropped anyway.
func prepareWebP(f *File) {
	const fileHeader, frameHeader = 12, 16
	chunks := f.data[fileHeader:]
	f.orientation = exifOrientation(riffChunk(chunks, "EXIF"))
	extended := riffChunk(chunks, "VP8X")
	if len(extended) < 10 {
		return
	}
	if frame := riffChunk(chunks, "ANMF"); len(frame) > frameHeader {
		f.canvas = image.Pt(uint24(extended[4:])+1, uint24(extended[7:])+1)
		f.shift = image.Pt(2*uint24(frame), 2*uint24(frame[3:]))
		chunks = frame[frameHeader:]
	}
	for _, name := range []string{"VP8 ", "VP8L"} {
		if stream := riffChunk(chunks, name); stream != nil {
			f.data = appendRIFFChunk(nil, "RIFF", appendRIFFChunk([]byte("WEBP"), name, stream))
		}
	}
}

// riffChunk returns the content of the first whole chunk with the given name, or nil.
func riffChunk(chunks []byte, name string) []byte {
	const header = 8
	for len(chunks) >= header {
		end := header + int(binary.LittleEndian.Uint32(chunks[4:]))
		if end > len(chunks) {
			break
		}
		if has(chunks, 0, name) {
			return chunks[header:end]
		}
		chunks = chunks[min(end+end%2, len(chunks)):]
	}
	return nil
}

func appendRIFFChunk(data []byte, name string, content []byte) []byte {
	size := binary.LittleEndian.AppendUint32(nil, uint32(len(content)))
	return slices.Concat(data, []byte(name), size, content, make([]byte, len(content)%2))
}

func uint24(data []byte) int { return int(data[0]) | int(data[1])<<8 | int(data[2])<<16 }
