package onnx

// #include "capi.h"
// void *new_index_check(const api *a, const char *name);
import "C"

import (
	"fmt"
	"runtime/cgo"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/onnxfile"
)

// indexCheck is the kernel of the operator that onnxfile.CopyWithIndexChecks adds.
type indexCheck struct {
	api *capi
	onnxfile.IndexCheck
}

func (a *capi) defineIndexCheck() error {
	return a.addDomain(onnxfile.IndexCheckDomain, C.new_index_check(a.c, C.CString(onnxfile.IndexCheckOperator)))
}

func (c *indexCheck) run(context unsafe.Pointer) error {
	indices, err := c.api.kernelInput(context, 0)
	if err != nil {
		return err
	}
	shape, err := c.api.kernelInput(context, 1)
	if err != nil {
		return err
	}
	sizes := c.sizes(tensor.Values[int64](shape), indices.Shape)
	if indices.Datatype == tensor.Int32 {
		err = checkRange(tensor.Values[int32](indices), sizes, c.Unsigned)
	} else {
		err = checkRange(tensor.Values[int64](indices), sizes, c.Unsigned)
	}
	if err != nil {
		// In these words, the error names the node that would have used the index, and not this one.
		return fmt.Errorf("Non-zero status code returned while running %s node. Name:'%s' Status Message: %w", c.Operator, c.Node, err) //nolint:staticcheck // ONNX Runtime's words
	}
	output := C.kernel_output(c.api.c, context, nil, 0)
	if err := c.api.check(output.status); err != nil {
		return err
	}
	zero := C.view_tensor(c.api.c, output.value)
	if err := c.api.check(zero.status); err != nil {
		return err
	}
	clear(unsafe.Slice((*byte)(zero.data), indices.Datatype.Size()))
	return nil
}

// sizes returns those of the dimensions that the indices stand for in turn. It returns none if
// the ranks do not suit the operator, which then refuses them itself.
func (c *indexCheck) sizes(data []int64, indices tensor.Shape) []int64 {
	first, count := c.Axis, int64(1)
	if first < 0 {
		first += int64(len(data))
	}
	if c.Tuples && len(indices) > 0 {
		count = int64(indices[len(indices)-1])
	}
	if first < 0 || first > int64(len(data))-count {
		return nil
	}
	return data[first : first+count]
}

func checkRange[T int32 | int64](indices []T, sizes []int64, unsigned bool) error {
	for axis, size := range sizes {
		least := -size
		if unsigned {
			least = 0
		}
		for i := axis; i < len(indices); i += len(sizes) {
			if index := int64(indices[i]); index < least || index >= size {
				return fmt.Errorf("index %d is out of range; it must be from %d to %d", index, least, size-1)
			}
		}
	}
	return nil
}

//export createIndexCheck
func createIndexCheck(table *C.api, info unsafe.Pointer, kernel *C.uintptr_t) *C.status {
	c := &indexCheck{api: &capi{c: table}}
	*kernel = C.uintptr_t(cgo.NewHandle(c))
	return c.api.statusOf(c.api.readSettings(info, onnxfile.IndexCheckSettings, &c.IndexCheck))
}

//export runIndexCheck
func runIndexCheck(kernel C.uintptr_t, context unsafe.Pointer) *C.status {
	c := cgo.Handle(kernel).Value().(*indexCheck)
	return c.api.statusOf(c.run(context))
}
