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
	permits := make(chan struct{}, maxInflating)
	encoding.RegisterCompressor(compressor{
		name: "gzip", permits: permits,
		writer: func(w io.Writer) (io.WriteCloser, error) { return gzip.NewWriterLevel(w, gzip.BestSpeed) },
		reader: func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) },
	})
	// deflate is the zlib format, whatever its name suggests.
	encoding.RegisterCompressor(compressor{
		name: "deflate", permits: permits,
		writer: func(w io.Writer) (io.WriteCloser, error) { return zlib.NewWriterLevel(w, zlib.BestSpeed) },
		reader: func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) },
	})
}

type compressor struct {
	name    string
	permits chan struct{}
	writer  func(io.Writer) (io.WriteCloser, error)
	reader  func(io.Reader) (io.Reader, error)
}

func (c compressor) Name() string { return c.name }

func (c compressor) Compress(w io.Writer) (io.WriteCloser, error) { return c.writer(w) }

// Decompress is given a message that has arrived whole, so no client can keep a permit by stalling.
func (c compressor) Decompress(r io.Reader) (io.Reader, error) {
	inflated, err := c.reader(r)
	if err != nil {
		return nil, err
	}
	c.permits <- struct{}{}
	return inflating{inflated, c.permits}, nil
}

// inflating has a permit, and returns it when grpc-go closes it, which it does once.
type inflating struct {
	io.Reader
	permits chan struct{}
}

func (i inflating) Close() error {
	<-i.permits
	return nil
}
