package onnx

// #include "capi.h"
// void *new_normalizer(const api *a, const char *name);
import "C"

import (
	"bytes"
	"errors"
	"fmt"
	"runtime/cgo"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// normalizer is ONNX's StringNormalizer with Go's Unicode tables in place of a locale of the host;
// onnxfile.CopyWithoutLocales says why. Like ONNX Runtime's, it changes case one character at a time.
type normalizer struct {
	api *capi
	// change gives the output's case, and fold the case in which stopwords are compared.
	change, fold func([]byte) []byte
	stopwords    map[string]bool
}

func (a *capi) defineNormalizer() error {
	return a.addDomain(onnxfile.NormalizerDomain, C.new_normalizer(a.c, C.CString(onnxfile.NormalizerOperator)))
}

func newNormalizer(a *capi, info unsafe.Pointer) (*normalizer, error) {
	var settings onnxfile.Normalizer
	if err := a.readSettings(info, onnxfile.NormalizerSettings, &settings); err != nil {
		return nil, err
	}
	// Turkish, and the languages that share its two kinds of i, are the only ones whose locales change case in their own way.
	var special unicode.SpecialCase
	if language, _, _ := strings.Cut(strings.ReplaceAll(settings.Locale, "-", "_"), "_"); slices.Contains([]string{"tr", "az", "crh", "ku"}, language) {
		special = unicode.TurkishCase
	}
	cases := map[string]func([]byte) []byte{
		"NONE":  func(text []byte) []byte { return text },
		"LOWER": func(text []byte) []byte { return bytes.ToLowerSpecial(special, text) },
		"UPPER": func(text []byte) []byte { return bytes.ToUpperSpecial(special, text) },
	}
	n := &normalizer{api: a, change: cases[settings.Action], fold: cases["LOWER"], stopwords: map[string]bool{}}
	if n.change == nil {
		return nil, fmt.Errorf("case_change_action is %q; it must be LOWER, UPPER or NONE", settings.Action)
	}
	if settings.CaseSensitive {
		n.fold = cases["NONE"]
	}
	for _, word := range settings.Stopwords {
		n.stopwords[string(n.fold([]byte(word)))] = true
	}
	return n, nil
}

func (n *normalizer) run(context unsafe.Pointer) error {
	input, err := n.api.kernelInput(context, 0)
	if err != nil {
		return err
	}
	shape := slices.Clone(input.Shape)
	if len(shape) != 1 && (len(shape) != 2 || shape[0] != 1) || shape.Elements() == 0 {
		return fmt.Errorf("the shape is %v, and must be [C] or [1, C] with C above 0", shape)
	}
	var kept [][]byte
	for _, text := range input.Elements() {
		if !utf8.Valid(text) {
			return errors.New("the text is not UTF-8")
		}
		if len(n.stopwords) == 0 || !n.stopwords[string(n.fold(text))] {
			kept = append(kept, n.change(text))
		}
	}
	shape[len(shape)-1] = max(len(kept), 1) // If all are stopwords, one empty string is left.
	output := C.kernel_output(n.api.c, context, (*C.int64_t)(unsafe.Pointer(unsafe.SliceData(shape))), C.size_t(len(shape)))
	if err := n.api.check(output.status); err != nil {
		return err
	}
	return n.api.writeStrings(output.value, kept)
}

//export createNormalizer
func createNormalizer(table *C.api, info unsafe.Pointer, kernel *C.uintptr_t) *C.status {
	a := &capi{c: table}
	n, err := newNormalizer(a, info)
	*kernel = C.uintptr_t(cgo.NewHandle(n))
	return a.statusOf(err)
}

//export runNormalizer
func runNormalizer(kernel C.uintptr_t, context unsafe.Pointer) *C.status {
	n := cgo.Handle(kernel).Value().(*normalizer)
	return n.api.statusOf(n.run(context))
}
