package engine

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
)

// The types of GGUF's values that are not numbers, and the pooling that gives a score.
const (
	ggufUint32, ggufString, ggufArray = 4, 8, 9
	rankPooling                       = 4
	maxGGUFName                       = 1 << 16
)

// ggufTraits is what decides how llama.cpp must be started for a file.
type ggufTraits struct {
	embeds, ranks bool
	context       uint64
}

// readGGUF reads the head of a file, and notices one that ends before its last tensor begins.
func readGGUF(files fs.FS, name string) (ggufTraits, error) {
	file, err := files.Open(name)
	if err != nil {
		return ggufTraits{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return ggufTraits{}, err
	}
	r := ggufReader{in: bufio.NewReader(file), left: uint64(info.Size())}
	traits := r.head()
	if r.err != nil {
		return traits, fmt.Errorf("%s is no whole GGUF file (%w); copy or download it again", name, r.err)
	}
	return traits, nil
}

var errCutShort = errors.New("it is cut short")

// ggufReader does nothing after its first error.
type ggufReader struct {
	in   *bufio.Reader
	left uint64
	err  error
}

func (r *ggufReader) head() (traits ggufTraits) {
	if magic := r.bytes(4); string(magic) != "GGUF" {
		r.err = errors.New("it does not begin with GGUF, as a pointer of Git LFS or a saved web page does not")
	}
	if version := r.number(4); r.err == nil && version != 2 && version != 3 {
		r.err = fmt.Errorf("its version is %d", version)
	}
	tensors, keys := r.number(8), r.number(8)
	for ; keys > 0 && r.err == nil; keys-- {
		key, kind := r.name(), r.number(4)
		if kind != ggufUint32 {
			r.skipValues(kind, 1, true)
			continue
		}
		switch _, key, _ = strings.Cut(key, "."); key {
		case "pooling_type":
			pooling := r.number(4)
			traits.embeds, traits.ranks = pooling != 0, pooling == rankPooling
		case "context_length":
			traits.context = r.number(4)
		default:
			r.skip(4)
		}
	}
	var lastStart uint64
	for ; tensors > 0 && r.err == nil; tensors-- {
		name := r.name()
		traits.ranks = traits.ranks || name == "cls.weight" || name == "cls.output.weight"
		r.skip(8*r.number(4) + 4) // Its dimensions and its type.
		lastStart = max(lastStart, r.number(8))
	}
	if r.err == nil && lastStart > r.left {
		r.err = errCutShort
	}
	return traits
}

func (r *ggufReader) skipValues(kind, count uint64, mayBeArray bool) {
	sizes := [...]uint64{1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8}
	switch {
	case kind == ggufString:
		for ; count > 0 && r.err == nil; count-- {
			r.skip(r.number(8))
		}
	case kind == ggufArray && mayBeArray:
		r.skipValues(r.number(4), r.number(8), false)
	case kind < uint64(len(sizes)) && kind != ggufArray:
		r.skip(min(count, r.left+1) * sizes[kind])
	case r.err == nil:
		r.err = fmt.Errorf("it has a value of type %d", kind)
	}
}

// take counts bytes that are about to be read, and reports whether there are as many.
func (r *ggufReader) take(size uint64) bool {
	if r.err == nil && size > r.left {
		r.err = errCutShort
	}
	if r.err == nil {
		r.left -= size
	}
	return r.err == nil
}

func (r *ggufReader) skip(size uint64) {
	there := r.take(size)
	if there {
		_, r.err = r.in.Discard(int(size))
	}
}

func (r *ggufReader) bytes(size uint64) []byte {
	there := r.take(size)
	if !there {
		return nil
	}
	data := make([]byte, size)
	_, r.err = io.ReadFull(r.in, data)
	return data
}

func (r *ggufReader) number(size uint64) uint64 {
	var data [8]byte
	copy(data[:], r.bytes(size))
	return binary.LittleEndian.Uint64(data[:])
}

func (r *ggufReader) name() string {
	size := r.number(8)
	if size > maxGGUFName && r.err == nil {
		r.err = fmt.Errorf("it has a name of %d bytes", size)
	}
	return string(r.bytes(size))
}
