package onnx

// This package calls ONNX Runtime's C API itself. The Go binding, github.com/yalue/onnxruntime_go v1.38.0, returns
// half the bytes of FP16 and BF16 outputs, fails on scalar outputs, cannot make FP16 or string scalars, cuts
// strings at a NUL byte, drops the code of an error, and hides the handles with which one could do better.

// #cgo linux LDFLAGS: -ldl
// #include "capi.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// capi is the C API of the loaded library.
type capi struct {
	c       *C.api
	version string
	// domains have our own operators, for sessions to add.
	domains []unsafe.Pointer
}

// openAPI loads the library at path for good, and makes the one environment that a process may have.
func openAPI(path string) (*capi, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	a := &capi{c: &C.api{}}
	if reason := C.open_library(a.c, cPath); reason != nil {
		defer C.free(unsafe.Pointer(reason))
		return nil, errors.New(C.GoString(reason))
	}
	a.version = C.GoString(a.c.version)
	if a.c.table == nil {
		return nil, fmt.Errorf("it is version %s, which lacks version %d of the C API", a.version, C.api_version)
	}
	if err := a.check(C.start_environment(a.c)); err != nil {
		return nil, err
	}
	if err := errors.Join(a.defineNormalizer(), a.defineIndexCheck()); err != nil {
		return nil, err
	}
	if err := a.registerDomains(); err != nil {
		return nil, err
	}
	return a, nil
}

func (a *capi) releaseSession(session unsafe.Pointer) { C.release_session(a.c, session) }

// check consumes a status.
func (a *capi) check(status *C.status) error {
	if status == nil {
		return nil
	}
	defer C.release_status(a.c, status)
	return &statusError{
		message:         C.GoString(C.status_message(a.c, status)),
		invalidArgument: C.status_code(a.c, status) == C.code_invalid_argument,
	}
}

func (a *capi) release(values ...*C.value) {
	C.release_values(a.c, unsafe.SliceData(values), C.size_t(len(values)))
}

// caller runs a session, one batch at a time, and reuses the arguments of the call.
type caller struct {
	api              *capi
	session, options unsafe.Pointer
	outputs          []tensor.Info
	zipMaps          map[string][]int

	names                     map[string]*C.char
	inputNames, outputNames   []*C.char
	inputValues, outputValues []*C.value
	// pinner holds the Go memory that inputValues point into.
	pinner runtime.Pinner
}

func newCaller(s *session) (*caller, error) {
	options := C.new_run_options(s.api.c)
	if err := s.api.check(options.status); err != nil {
		return nil, err
	}
	c := &caller{
		api:          s.api,
		session:      s.handle,
		options:      options.handle,
		outputs:      s.outputs,
		zipMaps:      s.file.ZipMaps,
		names:        map[string]*C.char{},
		outputValues: make([]*C.value, len(s.outputs)),
	}
	for _, input := range s.file.Inputs {
		c.names[input.Name] = C.CString(input.Name)
	}
	for _, output := range s.outputs {
		c.outputNames = append(c.outputNames, C.CString(output.Name))
	}
	return c, nil
}

// terminate makes the run in progress, and every later one until resume, stop before its next operator.
// Any goroutine may call it. Both only set a flag, and never fail.
func (c *caller) terminate() { _ = c.api.check(C.set_terminate(c.api.c, c.options)) }

func (c *caller) resume() { _ = c.api.check(C.unset_terminate(c.api.c, c.options)) }

func (c *caller) close() {
	C.release_run_options(c.api.c, c.options)
	for _, name := range c.names {
		C.free(unsafe.Pointer(name))
	}
	for _, name := range c.outputNames {
		C.free(unsafe.Pointer(name))
	}
}

// run returns outputs that are in Go's memory.
func (c *caller) run(inputs []tensor.Tensor) ([]tensor.Tensor, error) {
	defer c.reset()
	for _, input := range inputs {
		if err := c.addInput(input); err != nil {
			return nil, err
		}
	}
	err := c.api.check(C.run(c.api.c, c.session, c.options,
		unsafe.SliceData(c.inputNames), unsafe.SliceData(c.inputValues), C.size_t(len(c.inputValues)),
		unsafe.SliceData(c.outputNames), unsafe.SliceData(c.outputValues), C.size_t(len(c.outputValues))))
	if err != nil {
		return nil, err
	}
	outputs := make([]tensor.Tensor, 0, len(c.outputs))
	for i, info := range c.outputs {
		var output tensor.Tensor
		if columns, ok := c.zipMaps[info.Name]; ok {
			output, err = c.api.readZipMap(c.outputValues[i], columns)
		} else {
			output, err = c.api.readTensor(c.outputValues[i])
		}
		if errors.Is(err, errAbsent) {
			continue
		}
		if err != nil {
			return nil, fmt.Errorf("output %q: %s", info.Name, err.Error()) // not wrapped: the input is never to blame
		}
		outputs = append(outputs, output.Renamed(info.Name))
	}
	return outputs, nil
}

func (c *caller) reset() {
	c.api.release(c.outputValues...)
	c.api.release(c.inputValues...)
	c.inputNames, c.inputValues = c.inputNames[:0], c.inputValues[:0]
	c.pinner.Unpin()
}

func (c *caller) addInput(t tensor.Tensor) error {
	name, ok := c.names[t.Name]
	if !ok {
		return &statusError{message: fmt.Sprintf("there is no input %q", t.Name), invalidArgument: true}
	}
	shape, rank := (*C.int64_t)(unsafe.Pointer(unsafe.SliceData(t.Shape))), C.size_t(len(t.Shape))
	element := C.int(onnxfile.ElementType(t.Datatype))
	var made C.value_result
	if t.Datatype == tensor.Bytes {
		made = C.new_tensor(c.api.c, shape, rank, element)
	} else {
		made = C.wrap_tensor(c.api.c, c.pin(t), C.size_t(len(t.Data)), shape, rank, element)
	}
	if err := c.api.check(made.status); err != nil {
		return err
	}
	c.inputNames, c.inputValues = append(c.inputNames, name), append(c.inputValues, made.value)
	if t.Datatype == tensor.Bytes {
		return c.api.writeStrings(made.value, t.Elements())
	}
	return nil
}

// pin returns t's data, aligned for its elements, at an address that C may keep until reset.
func (c *caller) pin(t tensor.Tensor) unsafe.Pointer {
	if len(t.Data) == 0 {
		return nil
	}
	data := unsafe.Pointer(&t.Data[0])
	if uintptr(data)%uintptr(t.Datatype.Size()) != 0 {
		data = unsafe.Pointer(&make([]uint64, (len(t.Data)+7)/8)[0])
		copy(unsafe.Slice((*byte)(data), len(t.Data)), t.Data)
	}
	c.pinner.Pin(data)
	return data
}

func (a *capi) writeStrings(value *C.value, elements [][]byte) error {
	for i, element := range elements {
		buffer := C.resize_string(a.c, value, C.size_t(i), C.size_t(len(element)))
		if err := a.check(buffer.status); err != nil {
			return err
		}
		copy(unsafe.Slice((*byte)(unsafe.Pointer(buffer.data)), len(element)), element)
	}
	return nil
}

var errAbsent = errors.New("the value is absent")

// readTensor copies a value into Go's memory.
func (a *capi) readTensor(value *C.value) (tensor.Tensor, error) {
	view := C.view_tensor(a.c, value)
	if err := a.check(view.status); err != nil {
		return tensor.Tensor{}, err
	}
	if view.element == 0 {
		return tensor.Tensor{}, errAbsent
	}
	datatype, ok := onnxfile.Datatype(int(view.element))
	if !ok {
		return tensor.Tensor{}, fmt.Errorf("the protocol lacks ONNX element type %d", view.element)
	}
	t := tensor.Tensor{Datatype: datatype, Shape: make(tensor.Shape, view.rank)}
	for i, dim := range unsafe.Slice(view.shape, view.rank) {
		t.Shape[i] = int(dim)
	}
	var err error
	switch count := t.Shape.Elements(); {
	case count == 0:
	case datatype == tensor.Bytes:
		t.Data, err = a.readStrings(value, count)
	default:
		tensor.MakeRoom(count * datatype.Size())
		t.Data = slices.Clone(unsafe.Slice((*byte)(view.data), count*datatype.Size()))
	}
	return t, err
}

func (a *capi) readStrings(value *C.value, count int) ([]byte, error) {
	total := C.strings_size(a.c, value)
	if err := a.check(total.status); err != nil {
		return nil, err
	}
	text, offsets := make([]byte, total.size+1), make([]C.size_t, count+1)
	status := C.copy_strings(a.c, value, unsafe.Pointer(unsafe.SliceData(text)), total.size, unsafe.SliceData(offsets), C.size_t(count))
	if err := a.check(status); err != nil {
		return nil, err
	}
	offsets[count] = total.size
	elements := make([][]byte, count)
	for i := range elements {
		elements[i] = text[offsets[i]:offsets[i+1]]
	}
	return tensor.NewBytes("", nil, elements).Data, nil
}

// readZipMap turns a sequence of maps into rows of scores. See onnxfile.Model.ZipMaps.
func (a *capi) readZipMap(sequence *C.value, columns []int) (tensor.Tensor, error) {
	length := C.sequence_length(a.c, sequence)
	if err := a.check(length.status); err != nil {
		return tensor.Tensor{}, err
	}
	rows, classes := int(length.size), len(columns)
	scores := make([]float32, rows*classes)
	for row := range rows {
		got := C.map_values(a.c, sequence, C.int(row))
		if err := a.check(got.status); err != nil {
			return tensor.Tensor{}, err
		}
		sorted, err := a.readTensor(got.value)
		a.release(got.value)
		if err != nil {
			return tensor.Tensor{}, err
		}
		if sorted.Datatype != tensor.FP32 || sorted.Shape.Elements() != classes {
			return tensor.Tensor{}, fmt.Errorf("row %d has %v scores of shape %v for %d classes", row, sorted.Datatype, sorted.Shape, classes)
		}
		for i, score := range tensor.Values[float32](sorted) {
			scores[row*classes+columns[i]] = score
		}
	}
	return tensor.New("", tensor.Shape{rows, classes}, scores), nil
}
