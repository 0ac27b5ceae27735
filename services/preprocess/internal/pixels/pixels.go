// Package pixels is the image operation: image files in, a model's tensor out.
package pixels

import (
	"context"
	"fmt"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxSide bounds the width and the height of an input, which the size of a resizing
// kernel follows. JPEG and GIF end there too.
const maxSide = 1<<16 - 1

type runner struct {
	options *spec.ImageOptions
	write   writer
}

// New returns an instance of the operation for completed options.
func New(options *spec.ImageOptions) infer.Runner {
	return &runner{options: options, write: newWriter(options)}
}

// source is an image that is within the limits, and not decoded yet.
type source struct {
	file *raster.File
	geometry
}

func (r *runner) Run(ctx context.Context, batch infer.Batch) ([]tensor.Tensor, error) {
	sources, shape, err := r.openAll(batch.Inputs[0].Elements())
	if err != nil {
		return nil, err
	}
	rowSize := shape[1:].Elements() * r.options.Datatype.Size()
	var data []byte
	for i, s := range sources {
		m, err := r.render(ctx, s)
		if ctx.Err() != nil {
			return nil, ctx.Err()
		}
		if err != nil {
			return nil, infer.Errorf(infer.InvalidInput, "%s %v", subject(i, len(sources)), err)
		}
		if data == nil {
			data = alignedBytes(len(sources) * rowSize)
		}
		r.write(data[i*rowSize:][:rowSize], m)
	}
	outputs := []tensor.Tensor{{Name: "pixels", Datatype: r.options.Datatype, Shape: shape, Data: data}}
	if r.options.Fit == spec.FitPad {
		outputs = append(outputs, placements(sources)...)
	}
	return outputs, nil
}

func (r *runner) Close() error { return nil }

// openAll checks every header, so that nothing is decoded for a batch that would
// break a limit. It returns the shape of the pixels too.
func (r *runner) openAll(files [][]byte) ([]source, tensor.Shape, error) {
	o := r.options
	var sources []source
	// Without an image, any size that the signature allows will do.
	first := plan(o, 1, 1)
	for i, data := range files {
		s, err := r.open(data)
		if err != nil {
			return nil, nil, fmt.Errorf("%s %w", subject(i, len(files)), err)
		}
		if i == 0 {
			first = s.geometry
		}
		width, height := s.x.length, s.y.length
		if width != first.x.length || height != first.y.length {
			return nil, nil, infer.Errorf(infer.InvalidInput,
				"image 0 comes out at %dx%d and image %d at %dx%d, which cannot share a tensor; send them apart, or give the model a crop or resize: [height, width]",
				first.x.length, first.y.length, i, width, height)
		}
		size := width * height * o.Color.Channels() * o.Datatype.Size()
		if size > spec.MaxImageOutput {
			return nil, nil, infer.Errorf(infer.TooLarge, "%s would come out at %dx%d and take %d bytes; the limit is %d",
				subject(i, len(files)), width, height, size, spec.MaxImageOutput)
		}
		if most := spec.MaxImageOutput / size; len(files) > most {
			return nil, nil, infer.Errorf(infer.TooLarge, "%d images would take %d bytes each, and the limit for all is %d; send at most %d at once",
				len(files), size, spec.MaxImageOutput, most)
		}
		sources = append(sources, s)
	}
	return sources, o.Layout.Shape(len(files), o.Color.Channels(), first.y.length, first.x.length), nil
}

func (r *runner) open(data []byte) (source, error) {
	file, err := raster.Open(data)
	if err != nil {
		return source{}, infer.Classify(err, infer.InvalidInput)
	}
	width, height := file.Size()
	if max(width, height) > maxSide {
		return source{}, infer.Errorf(infer.TooLarge, "is %dx%d; the limit for a side is %d", width, height, maxSide)
	}
	if width*height > r.options.MaxPixels {
		return source{}, infer.Errorf(infer.TooLarge, "is %dx%d, or %d pixels; the model's max_pixels is %d",
			width, height, width*height, r.options.MaxPixels)
	}
	return source{file, plan(r.options, width, height)}, nil
}

func (r *runner) render(ctx context.Context, s source) (raster.Image, error) {
	m, err := s.file.Decode(ctx)
	if err != nil {
		return raster.Image{}, err
	}
	if r.options.Color == spec.ColorGray {
		m = m.Gray()
	}
	m = m.Resize(r.options.Filter, s.x.Axis, s.y.Axis)
	return m.Place(s.x.length, s.y.length, s.x.offset, s.y.offset, uint8(r.options.Fill)), nil
}

// placements says where fit: pad put each image, so that boxes can be mapped back.
func placements(sources []source) []tensor.Tensor {
	var scales, offsets []float32
	for _, s := range sources {
		scales = append(scales, float32(s.scale))
		offsets = append(offsets, float32(s.x.offset), float32(s.y.offset))
	}
	return []tensor.Tensor{
		tensor.New("scale", tensor.Shape{len(sources)}, scales),
		tensor.New("offset", tensor.Shape{len(sources), 2}, offsets),
	}
}

// alignedBytes returns memory that can be written in place as any output datatype.
func alignedBytes(size int) []byte {
	return tensor.New("", nil, make([]uint32, (size+3)/4)).Data[:size]
}

func subject(index, count int) string {
	if count == 1 {
		return "the image"
	}
	return fmt.Sprintf("image %d", index)
}
