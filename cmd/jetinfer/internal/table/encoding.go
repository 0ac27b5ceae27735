package table

import (
	"bufio"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const (
	// magicSize is the most that otherFormat looks at.
	magicSize = 8
	// utf8Layout is how the progress files of jobs name UTF-8, so it cannot change.
	utf8Layout = "{}"
)

// inspect reads the whole file for its digest, and refuses it unless every line is text.
func (t *Table) inspect(ctx context.Context, encoding charset.Encoding) (textFile, error) {
	file, err := os.Open(t.Path)
	if err != nil {
		return textFile{}, err
	}
	defer file.Close()
	digest := sha256.New()
	source := bufio.NewReaderSize(io.TeeReader(file, digest), blockSize)
	head, _ := source.Peek(magicSize) // Reading the lines meets the error again.
	if advice := otherFormat(head); advice != "" {
		return textFile{}, errors.New(advice)
	}
	if charset.Marked(head) {
		encoding = charset.Encoding{}
	}
	lines := newLineReader(source, encoding)
	for l, ok := lines.next(); ok && ctx.Err() == nil; l, ok = lines.next() {
		if !charset.Valid(l.text) {
			return textFile{}, notText(&charset.Error{Line: l.number, Encoding: encoding, NUL: strings.Contains(l.text, "\x00")})
		}
	}
	t.Digest, t.Layout = hex.EncodeToString(digest.Sum(nil)), utf8Layout
	if !encoding.IsUTF8() {
		t.Layout = encoding.String()
	}
	return textFile{t.Path, encoding}, errors.Join(lines.failure(), context.Cause(ctx))
}

func notText(err error) error { return fmt.Errorf("%w; %s", err, charset.FlagAdvice) }

func otherFormat(head []byte) (advice string) {
	for _, format := range []struct{ magic, advice string }{
		{"PK\x03\x04", "it is a spreadsheet (.xlsx, .ods) or a ZIP archive; save the sheet as CSV, or unpack the archive"},
		{"\xd0\xcf\x11\xe0", "it is an Excel workbook (.xls); save the sheet as CSV"},
		{"\x1f\x8b", "it is compressed with gzip; unpack it first"},
		{"\x93NUMPY", "it is a NumPy file; export it as CSV or JSON Lines"},
		{"\x89PNG", "it is one image; give the folder that holds it"},
		{"\xff\xd8\xff", "it is one image; give the folder that holds it"},
	} {
		if bytes.HasPrefix(head, []byte(format.magic)) {
			return format.advice
		}
	}
	return ""
}
