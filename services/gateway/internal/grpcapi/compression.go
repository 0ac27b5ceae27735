package grpcapi

import (
	"compress/zlib"
	"io"

	"google.golang.org/grpc/encoding"
	_ "google.golang.org/grpc/encoding/gzip" // It registers itself.
)

// grpc-go knows compressors only from a registry, which must be filled before any server runs.
func init() { encoding.RegisterCompressor(deflate{}) }

// deflate is the zlib format, whatever its name suggests.
type deflate struct{}

func (deflate) Name() string { return "deflate" }

func (deflate) Compress(w io.Writer) (io.WriteCloser, error) {
	return zlib.NewWriterLevel(w, zlib.BestSpeed)
}

func (deflate) Decompress(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
