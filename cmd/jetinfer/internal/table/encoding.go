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
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

const (
	blockSize = 64 << 10
	// foreignRun is more bytes above ASCII in a row than Western text usually has.
	foreignRun = 4
)

// inspect reads the whole file for its digest and its encoding.
func (t *Table) inspect(ctx context.Context, encodingName string) (textFile, error) {
	file, err := os.Open(t.Path)
	if err != nil {
		return textFile{}, err
	}
	defer file.Close()
	digest := sha256.New()
	found, err := detect(ctx, io.TeeReader(file, digest), encodingName)
	if err != nil {
		return textFile{}, err
	}
	if found == charmap.Windows1252 && encodingName == "" {
		t.note("it is not UTF-8, and is read as Windows-1252; --encoding names another")
	}
	t.Digest, t.Layout = hex.EncodeToString(digest.Sum(nil)), fmt.Sprint(found)
	return textFile{t.Path, found}, nil
}

// detect reads source to its end. A byte order mark wins over the name, which may be empty.
func detect(ctx context.Context, source io.Reader, name string) (encoding.Encoding, error) {
	reader := bufio.NewReaderSize(source, blockSize)
	head, _ := reader.Peek(4 << 10) // The census meets the error again.
	if advice := otherFormat(head); advice != "" {
		return nil, errors.New(advice)
	}
	found := byMark(head)
	if found == nil && name != "" {
		var err error
		if found, err = htmlindex.Get(name); err != nil {
			return nil, fmt.Errorf("--encoding is %q; use a name such as utf-8, windows-1251, shift_jis or gbk", name)
		}
	} else if found == nil {
		found = byZeros(head)
	}
	census, err := takeCensus(ctx, reader)
	switch {
	case err != nil:
		return nil, err
	case found == unicode.UTF8, found == nil && census.invalid <= census.valid:
		return encoding.Nop, nil // Damaged bytes stay, so that their rows fail.
	case found != nil:
		return found, nil
	case census.foreign():
		return nil, errors.New("it is not UTF-8, and does not look like Western text; name its encoding, as in --encoding windows-1252, windows-1251, shift_jis or gbk")
	default:
		return charmap.Windows1252, nil
	}
}

func otherFormat(head []byte) (advice string) {
	for _, format := range []struct{ magic, advice string }{
		{"PK\x03\x04", "it is a spreadsheet (.xlsx, .ods) or a ZIP archive; save the sheet as CSV, or unpack the archive"},
		{"\xd0\xcf\x11\xe0", "it is an Excel workbook (.xls); save the sheet as CSV"},
		{"\x1f\x8b", "it is compressed with gzip; unpack it first"},
		{"PAR1\x15", "it is a Parquet file; export it as CSV or JSON Lines"},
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

func byMark(head []byte) encoding.Encoding {
	switch start := string(head[:min(len(head), 4)]); {
	case start == "\xff\xfe\x00\x00", start == "\x00\x00\xfe\xff":
		return utf32.UTF32(utf32.LittleEndian, utf32.UseBOM)
	case bytes.HasPrefix(head, []byte("\xff\xfe")), bytes.HasPrefix(head, []byte("\xfe\xff")):
		return unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	case bytes.HasPrefix(head, []byte(byteOrderMark)):
		return unicode.UTF8
	default:
		return nil
	}
}

// byZeros recognises UTF-16 by the zero beside each of its ASCII characters.
func byZeros(head []byte) encoding.Encoding {
	var zeros [2]int
	for i, c := range head {
		if c == 0 {
			zeros[i%2]++
		}
	}
	switch least := max(len(head)/100, 1); {
	case zeros[1] > least+4*zeros[0] && bytes.Count(head, []byte("\n\x00")) >= bytes.Count(head, []byte("\n"))/2:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case zeros[0] > least+4*zeros[1] && bytes.Count(head, []byte("\x00\n")) >= bytes.Count(head, []byte("\n"))/2:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	default:
		return nil
	}
}

// census counts what lies above ASCII: characters that are valid UTF-8, and bytes that are not.
type census struct {
	valid, invalid int
	// runs counts the stretches above ASCII, and longRuns those that reach foreignRun.
	runs, longRuns int
	// undefined means that one of the bytes has no meaning in Windows-1252.
	undefined bool
}

func (c census) foreign() bool { return c.undefined || 4*c.longRuns > c.runs }

func takeCensus(ctx context.Context, reader *bufio.Reader) (c census, _ error) {
	for run := 0; ctx.Err() == nil; {
		block, err := reader.Peek(blockSize)
		if err != nil && !errors.Is(err, io.EOF) {
			return c, err
		}
		end := len(block)
		if err == nil {
			end -= utf8.UTFMax // The last character may be cut.
		}
		i := 0
		for i < end {
			if block[i] < utf8.RuneSelf {
				i, run = i+1, 0
				continue
			}
			_, size := utf8.DecodeRune(block[i:])
			if size > 1 {
				c.valid++
			} else {
				c.invalid++
			}
			c.runs += boolToInt(run == 0)
			c.longRuns += boolToInt(run < foreignRun && run+size >= foreignRun)
			run += size
			c.undefined = c.undefined || charmap.Windows1252.DecodeByte(block[i]) == utf8.RuneError
			i += size
		}
		if err != nil {
			return c, nil
		}
		_, _ = reader.Discard(i) // These bytes are in the buffer.
	}
	return c, context.Cause(ctx)
}
