package modeldir

import (
	"cmp"
	"mime"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// declareSignature copies the declared tensors into the version. A datatype that
// was left out stays 0, and a shape nil, for the runtime to fill in.
func (b *Builder) declareSignature() (err error) {
	outputs := make([]tensorConfig, len(b.config.Outputs))
	for i, output := range b.config.Outputs {
		if output.From != "" && b.Runtime != spec.RuntimeEnsemble {
			return failf(at("outputs", strconv.Itoa(i), "from"), "belongs to an ensemble, but the runtime is %s", b.Runtime)
		}
		outputs[i] = output.tensorConfig
	}
	b.Inputs, err = declare("inputs", b.config.Inputs)
	if err != nil {
		return err
	}
	b.Outputs, err = declare("outputs", outputs)
	if err != nil {
		return err
	}
	b.Reshapes.Inputs, err = b.declareReshapes("inputs", b.config.Inputs)
	if err != nil {
		return err
	}
	b.Reshapes.Outputs, err = b.declareReshapes("outputs", outputs)
	return err
}

// declareReshapes returns nil if no tensor has a reshape.
func (b *Builder) declareReshapes(key string, configs []tensorConfig) (reshapes map[string]tensor.Shape, err error) {
	for i, c := range configs {
		path, shape, reshape := at(key, strconv.Itoa(i), "reshape"), shapeOf(c.Shape), shapeOf(c.Reshape)
		switch {
		case reshape == nil, shape != nil && slices.Equal(shape, reshape):
			continue
		case !b.reader.Traits().Reshapes:
			return nil, failf(path, "belongs to an ONNX or Python model or an ensemble, but the runtime is %s", b.Runtime)
		case shape == nil:
			return nil, failf(path, "needs a shape beside it, which is what callers see")
		case len(reshape) > tensor.MaxRank:
			return nil, failf(path, "has %d dimensions; the limit is %d", len(reshape), tensor.MaxRank)
		}
		if err := spec.CheckReshape(shape, reshape); err != nil {
			return nil, failf(path, "does not suit %q: %v", c.Name, err)
		}
		if reshapes == nil {
			reshapes = map[string]tensor.Shape{}
		}
		reshapes[c.Name] = reshape
	}
	return reshapes, nil
}

// shapeOf is nil for a shape that was left out.
func shapeOf(dims []dimension) tensor.Shape {
	if dims == nil {
		return nil
	}
	shape := make(tensor.Shape, len(dims))
	for i, dim := range dims {
		shape[i] = int(dim)
	}
	return shape
}

func declare(key string, configs []tensorConfig) ([]tensor.Info, error) {
	var infos []tensor.Info
	for i, c := range configs {
		path := at(key, strconv.Itoa(i))
		if c.Name == "" {
			return nil, failf(path, "needs a name")
		}
		if _, twice := tensor.FindInfo(infos, c.Name); twice {
			return nil, failf(below(path, "name"), "is %q, like an earlier one; names must differ", c.Name)
		}
		if len(c.Shape) > tensor.MaxRank {
			return nil, failf(below(path, "shape"), "has %d dimensions; the limit is %d", len(c.Shape), tensor.MaxRank)
		}
		if c.ContentType != "" {
			if media, _, err := mime.ParseMediaType(c.ContentType); err != nil || !strings.Contains(media, "/") {
				return nil, failf(below(path, "content_type"), "must be a media type such as image/png, not %q", c.ContentType)
			}
		}
		infos = append(infos, tensor.Info{Name: c.Name, Datatype: c.Datatype, Shape: shapeOf(c.Shape), Optional: c.Optional, ContentType: c.ContentType})
	}
	return infos, nil
}

// RequireCompleteSignature is for a runtime that knows nothing of its tensors but what model.yaml declares.
func (b *Builder) RequireCompleteSignature() error {
	return cmp.Or(requireComplete("inputs", b.Inputs), requireComplete("outputs", b.Outputs))
}

// requireComplete is for tensors that nothing but model.yaml describes.
func requireComplete(key string, infos []tensor.Info) error {
	for i, info := range infos {
		path := at(key, strconv.Itoa(i))
		if info.Datatype == 0 {
			return failf(path, "(%q) needs a datatype, such as FP32, INT64 or BYTES", info.Name)
		}
		if info.Shape == nil {
			return failf(path, "(%q) needs a shape, such as [-1, 4], where -1 is any size", info.Name)
		}
		if err := checkContentType(path, info); err != nil {
			return err
		}
	}
	return nil
}

func checkContentType(path []string, info tensor.Info) error {
	if info.ContentType != "" && info.Datatype != tensor.Bytes {
		return failf(below(path, "content_type"), "is for BYTES, but %q is %v", info.Name, info.Datatype)
	}
	return nil
}
