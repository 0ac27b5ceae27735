package onnx

// This file has what jetinfer's own operators share.

// #include "capi.h"
import "C"

import (
	"encoding/json"
	"runtime/cgo"
	"unsafe"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// addDomain makes a domain with one operator, for all sessions. It lasts as long as the process.
func (a *capi) addDomain(name string, operator unsafe.Pointer) error {
	made := C.new_domain(a.c, C.CString(name), operator)
	a.domains = append(a.domains, made.handle)
	return a.check(made.status)
}

// registerDomains opens a first session by itself. ONNX Runtime adds a session's domains to a map of the process if they
// are not in it, and holds no lock between the two. So of two first sessions at once, one could fail to load.
func (a *capi) registerDomains() error {
	session, err := a.openBytes(proofModel, setup{threads: 1})
	if err == nil {
		a.releaseSession(session)
	}
	return err
}

// readSettings decodes a node's attribute that holds JSON.
func (a *capi) readSettings(info unsafe.Pointer, attribute string, into any) error {
	name := C.CString(attribute)
	defer C.free(unsafe.Pointer(name))
	text := C.text_attribute(a.c, info, name)
	defer C.free(unsafe.Pointer(text.data))
	if err := a.check(text.status); err != nil {
		return err
	}
	return json.Unmarshal([]byte(C.GoString(text.data)), into)
}

func (a *capi) kernelInput(context unsafe.Pointer, index int) (tensor.Tensor, error) {
	given := C.kernel_input(a.c, context, C.size_t(index))
	if err := a.check(given.status); err != nil {
		return tensor.Tensor{}, err
	}
	return a.readTensor(given.value)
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

//export destroyKernel
func destroyKernel(kernel C.uintptr_t) { cgo.Handle(kernel).Delete() }
