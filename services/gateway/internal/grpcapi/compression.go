package grpcapi

import (
	"compress/gzip"
	"compress/zlib"
	"io"

	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // The trace exporter links it. Imported here, it registers before the one below.
)

// maxInflating bounds the messages that are being decompressed. grpc-go does that before
// any budget sees them, and a small one can grow to the largest size that is allowed.
const maxInflating = 2

// grpc-go knows compressors only from a registry, which must be filled before any server runs.
func init() {
	turns := make(chan struct{}, maxInflating)
	encoding.RegisterCompressor(compressor{
		name: "gzip", turns: turns,
		writer: func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) },
		reader: func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	})
	// deflate is the zlib format, whatever its name suggests.
	encoding.RegisterCompressor(compressor{
		name: "deflate", turns: turns,
		writer: func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriterLevel(w, zlib.BestSpeed) },
		reader: func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	})
}

type compressor struct {
	name   string
	turns  chan struct{}
	writer func(io.Writer) (io.WriteCloser, error)
	reader func(io.Reader) (io.Reader, error)
}

func (c compressor) Name() string { return c.name }

func (c compressor) Compress(w io.Writer) (io.WriteCloser, error) { return c.writer(w) }

// Decompress is given a message that has arrived whole, so no client can hold a turn by stalling.
func (c compressor) Decompress(r io.Reader) (io.Reader, error) {
	inflated, err := c.reader(r)
	if err != nil {
		return nil, err
	}
	c.turns <- struct{}{}
	return turn{inflated, c.turns}, nil
}

// turn ends when grpc-go closes it, which it does once.
type turn struct {
	io.Reader
	turns chan struct{}
}

func (t turn) Close() error {
	<-t.turns
	return nil
}
