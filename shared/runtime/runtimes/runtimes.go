// Package runtimes is the one list of what can compute a model. load.Runtime says how to add to it.
package runtimes

import (
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/runtime/backends"
	"github.com/jetinfer/jetinfer/shared/runtime/engine"
	"github.com/jetinfer/jetinfer/shared/runtime/load"
	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
	"github.com/jetinfer/jetinfer/shared/runtime/pretrained"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
	"github.com/jetinfer/jetinfer/shared/runtime/tabular"
	"github.com/jetinfer/jetinfer/shared/runtime/tritonpython"
)

// All returns every runtime.
func All() load.List {
	return load.List{
		onnx.Runtime{},
		python.Runtime{},
		tritonpython.Runtime{},
		tabular.Runtime{},
		pretrained.Runtime{},
		engine.Runtime{},
		backends.PyTorch{},
		backends.FIL{},
		load.ByService{Reader: modeldir.Operation{}},
		load.ByService{Reader: modeldir.Ensemble{}},
	}
}

// Readers is All for reading folders.
func Readers() modeldir.Readers { return All().Readers() }
