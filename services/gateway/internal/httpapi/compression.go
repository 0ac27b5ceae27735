package httpapi

import (
	"bytes"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zlib"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

const (
	gzipEncoding = "gzip"
	// deflateEncoding has zlib's wrapping, whatever its name suggests.
	deflateEncoding = "deflate"
	// minCompressed spares ordinary answers the cost, since most HTTP libraries offer gzip unasked.
	minCompressed = 32 << 10
	// readerMemory and writerMemory are about what a decompressor and a compressor hold.
	readerMemory = 64 << 10
	writerMemory = 1 << 20
)

// decompressed returns the body as it was before its Content-Encoding.
func (a *api) decompressed(r *http.Request, sent io.Reader, b *buffer) (io.Reader, error) {
	var open func(io.Reader) (io.Reader, error)
	encoding := strings.ToLower(r.Header.Get("Content-Encoding"))
	switch encoding {
	case "", "identity":
		return sent, nil
	case gzipEncoding, "x-gzip":
		open = func(r io.Reader) (io.Reader, error) { return gzip.NewReader(r) }
	case deflateEncoding:
		open = func(r io.Reader) (io.Reader, error) { return zlib.NewReader(r) }
	default:
		return nil, infer.Errorf(infer.Unsupported, "Content-Encoding %.40q is not supported; use gzip or deflate, or none", encoding)
	}
	if err := b.reservation.Take(readerMemory); err != nil {
		return nil, err
	}
	body, err := open(&boundedReader{reader: sent, budget: a.Ingress.Budget})
	if err != nil {
		return nil, infer.Errorf(infer.InvalidInput, "the body is not in its Content-Encoding, %s: %v", encoding, err)
	}
	return body, nil
}

// boundedReader ends a compressed body that goes on and on without giving any bytes.
type boundedReader struct {
	reader io.Reader
	budget *ingress.Budget
	size   int64
}

func (b *boundedReader) Read(p []byte) (int, error) {
	n, err := b.reader.Read(p)
	b.size += int64(n)
	if tooLarge := b.budget.CheckSize(b.size); tooLarge != nil {
		return 0, tooLarge
	}
	return n, err
}

// writeAnswer sends a model's answer. Nothing else is compressed: tritonclient decompresses neither errors nor metadata.
func (a *api) writeAnswer(w http.ResponseWriter, r *http.Request, reservation *ingress.Reservation, answer codec.Answer) error {
	size := answer.Size()
	if size > ingress.RequestOverhead {
		if err := reservation.Borrow(int64(size)); err != nil {
			return err
		}
	}
	if answer.JSONSize > 0 {
		w.Header().Set(wire.HeaderJSONSize, strconv.Itoa(answer.JSONSize))
	} else {
		answer.Body, size = append(answer.Body, '\n'), size+1
	}
	if size >= minCompressed {
		w.Header().Set("Vary", "Accept-Encoding")
		encoding, memory := chooseEncoding(r.Header.Get("Accept-Encoding"), answer.JSONSize > 0), int64(size)+writerMemory
		// The work is done, so a gateway that is short of memory sends the answer as it is.
		compress := encoding != "" && reservation.Take(memory) == nil
		if compress {
			w.Header().Set("Content-Encoding", encoding)
			answer.Body, answer.Rest = a.compressors.compress(encoding, answer.Joined().Body), nil
		}
	}
	if answer.Rest == nil {
		write(w, http.StatusOK, answer.ContentType(), answer.Body)
	} else {
		writePieces(w, answer)
	}
	return nil
}

// writePieces sends large binary tensors from where they are.
func writePieces(w http.ResponseWriter, answer codec.Answer) {
	w.Header().Set("Content-Type", answer.ContentType())
	w.Header().Set("Content-Length", strconv.Itoa(answer.Size()))
	controller := http.NewResponseController(w)
	_ = controller.SetWriteDeadline(time.Now().Add(writeTimeout))
	defer controller.SetWriteDeadline(time.Time{}) //nolint:errcheck // The connection has failed then.
	_, _ = w.Write(answer.Body)
	for _, piece := range answer.Rest {
		_, _ = w.Write(piece)
	}
}

// chooseEncoding reads Accept-Encoding. Binary tensors seldom shrink much, so they are compressed only for a caller
// who names a single encoding, as tritonclient does when told to, and not for a library that lists all it knows.
func chooseEncoding(accepted string, binary bool) (chosen string) {
	if binary && strings.Contains(accepted, ",") {
		return ""
	}
	best := 0.0
	for offer := range strings.SplitSeq(strings.ToLower(accepted), ",") {
		name, parameter, _ := strings.Cut(offer, ";")
		weight := 1.0
		if text, weighted := strings.CutPrefix(strings.TrimSpace(parameter), "q="); weighted {
			weight, _ = strconv.ParseFloat(text, 64) // What is no number counts as 0.
		}
		name = strings.TrimSpace(name)
		if weight > best && (name == gzipEncoding || name == deflateEncoding || name == "identity") {
			chosen, best = name, weight
		}
	}
	if chosen == "identity" {
		return ""
	}
	return chosen
}

type compressor interface {
	io.WriteCloser
	Reset(io.Writer)
}

type compressorPools struct{ gzip, deflate sync.Pool }

func (p *compressorPools) compress(encoding string, body []byte) []byte {
	pool := &p.gzip
	if encoding == deflateEncoding {
		pool = &p.deflate
	}
	// Nothing here can fail: the level is valid, and a bytes.Buffer takes every write.
	c, pooled := pool.Get().(compressor)
	if !pooled && encoding == deflateEncoding {
		c, _ = zlib.NewWriterLevel(nil, zlib.BestSpeed)
	} else if !pooled {
		c, _ = gzip.NewWriterLevel(nil, gzip.BestSpeed)
	}
	compressed := bytes.NewBuffer(make([]byte, 0, len(body)/2))
	c.Reset(compressed)
	_, _ = c.Write(body)
	_ = c.Close()
	c.Reset(io.Discard) // Or the pool would keep the answer.
	pool.Put(c)
	return compressed.Bytes()
}
