package graph

import (
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// fits reports whether one tensor could satisfy both descriptions.
func fits(a, b tensor.Info) bool {
	return a.Datatype == b.Datatype && (a.AnyRank || b.AnyRank || a.Shape.Fits(b.Shape))
}

func describe(info tensor.Info) string {
	if info.AnyRank {
		return fmt.Sprintf("%v of any shape", info.Datatype)
	}
	return fmt.Sprintf("%v %v", info.Datatype, info.Shape)
}

// widest describes a tensor that may have any of the forms.
func widest(forms []form, at place) (tensor.Info, error) {
	info := forms[0].Info
	// Never nil, which in a stored ensemble would read as "shape not stated".
	info.Shape = append(tensor.Shape{}, info.Shape...)
	for _, f := range forms[1:] {
		if f.Datatype != info.Datatype {
			return tensor.Info{}, at.errorf("its datatype depends on the version that answers: %v, but %v; give the step a version", forms[0], f)
		}
		if f.ContentType != info.ContentType {
			info.ContentType = ""
		}
		info.Optional = info.Optional || f.Optional
		if info.AnyRank || f.AnyRank || len(f.Shape) != len(info.Shape) {
			info.AnyRank, info.Shape = true, tensor.Shape{-1}
			continue
		}
		for i, dim := range f.Shape {
			if dim != info.Shape[i] {
				info.Shape[i] = -1
			}
		}
	}
	return info, nil
}

// narrowest describes a tensor that satisfies both of two descriptions that fit.
func narrowest(a, b tensor.Info) tensor.Info {
	if a.AnyRank {
		return b
	}
	if b.AnyRank {
		return a
	}
	a.Shape = slices.Clone(a.Shape)
	for i, dim := range b.Shape {
		a.Shape[i] = max(a.Shape[i], dim)
	}
	return a
}
