package onnx

// #include "capi.h"
// void *new_normalizer(const api *a, const char *name);
import "C"

import (
	"bytes"
	"encoding/json"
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

// defineNormalizer makes the domain, which lasts as long as the process.
func (a *capi) defineNormalizer() error {
	made := C.new_domain(a.c, C.CString(onnxfile.NormalizerDomain), C.new_normalizer(a.c, C.CString(onnxfile.NormalizerOperator)))
	a.domain = made.handle
	return a.check(made.status)
}

func newNormalizer(a *capi, info unsafe.Pointer) (*normalizer, error) {
	name := C.CString(onnxfile.NormalizerSettings)
	defer C.free(unsafe.Pointer(name))
	text := C.text_attribute(a.c, info, name)
	defer C.free(unsafe.Pointer(text.data))
	if err := a.check(text.status); err != nil {
		return nil, err
	}
	var settings onnxfile.Normalizer
	if err := json.Unmarshal([]byte(C.GoString(text.data)), &settings); err != nil {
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
	given := C.kernel_input(n.api.c, context)
	if err := n.api.check(given.status); err != nil {
		return err
	}
	input, err := n.api.readTensor(given.value)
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

// statusOf turns an error into a status, which ONNX Runtime releases.
func (a *capi) statusOf(err error) *C.status {
	if err == nil {
		return nil
	}
	message := C.CString(err.Error())
	defer C.free(unsafe.Pointer(message))
	return C.refuse(a.c, message)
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

//export destroyNormalizer
func destroyNormalizer(kernel C.uintptr_t) { cgo.Handle(kernel).Delete() }
