package pixels

import (
	"github.com/jetinfer/jetinfer/services/preprocess/internal/raster"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// writer stores an image as one row of the output.
type writer func(row []byte, m raster.Image)

func newWriter(o *spec.ImageOptions) writer {
	// This is float32 arithmetic in the order of torchvision's ToTensor and Normalize.
	normalized := func(channel int, sample uint8) float32 {
		return (float32(sample)/255 - float32(o.Mean[channel])) / float32(o.Std[channel])
	}
	switch o.Datatype {
	case tensor.Uint8:
		return tableWriter(o, func(_ int, sample uint8) uint8 { return sample })
	case tensor.FP16:
		return tableWriter(o, func(channel int, sample uint8) uint16 { return tensor.FP16.ToHalf(normalized(channel, sample)) })
	default:
		return tableWriter(o, normalized)
	}
}

// tableWriter works out the 256 values of each channel once. Its rows must be aligned for T.
func tableWriter[T uint8 | uint16 | float32](o *spec.ImageOptions, value func(channel int, sample uint8) T) writer {
	tables := make([][256]T, o.Color.Channels())
	for channel := range tables {
		for sample := range 256 {
			tables[channel][sample] = value(channel, uint8(sample))
		}
	}
	return func(row []byte, m raster.Image) {
		values := tensor.Values[T](tensor.Tensor{Data: row})
		for channel := range tables {
			// A grey image has one plane, which serves every channel.
			plane, table := min(channel, len(m.Planes)-1), &tables[channel]
			if o.Color == spec.ColorBGR {
				plane = len(m.Planes) - 1 - plane
			}
			at, step := channel*m.Width*m.Height, 1
			if o.Layout == spec.LayoutNHWC {
				at, step = channel, len(tables)
			}
			for _, sample := range m.Planes[plane] {
				values[at] = table[sample]
				at += step
			}
		}
	}
}
