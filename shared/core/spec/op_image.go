package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// MaxImageOutput bounds the bytes of `pixels` that one run of the image operation makes.
const MaxImageOutput = 256 << 20

const (
	// defaultMaxPixels admits the photos of 50-megapixel cameras.
	defaultMaxPixels = 64_000_000
	maxOutputSide    = 16384
	imageBatchRows   = 8
)

// Filter names a resampling filter, as Pillow does.
type Filter string

// The filters.
const (
	FilterBilinear Filter = "bilinear"
	FilterNearest  Filter = "nearest"
	FilterBicubic  Filter = "bicubic"
	FilterLanczos  Filter = "lanczos"
	FilterBox      Filter = "box"
)

// Fit says how an image gets to a size of other proportions.
type Fit string

// The fits.
const (
	// FitStretch scales each side on its own.
	FitStretch Fit = "stretch"
	// FitCrop covers the size and cuts off what sticks out.
	FitCrop Fit = "crop"
	// FitPad keeps the whole image and fills the rest.
	FitPad Fit = "pad"
	// fitCover is CSS's name for FitCrop, which Complete replaces it with.
	fitCover Fit = "cover"
)

// Color names the channels of an output image, in their order.
type Color string

// The colors.
const (
	ColorRGB  Color = "rgb"
	ColorBGR  Color = "bgr"
	ColorGray Color = "gray"
)

// Channels is how many channels the color has.
func (c Color) Channels() int {
	if c == ColorGray {
		return 1
	}
	return 3
}

// Layout is the order of an output image's dimensions.
type Layout string

// The layouts.
const (
	LayoutNCHW Layout = "nchw"
	LayoutNHWC Layout = "nhwc"
)

// Shape puts the dimensions in the layout's order.
func (l Layout) Shape(rows, channels, height, width int) tensor.Shape {
	if l == LayoutNHWC {
		return tensor.Shape{rows, height, width, channels}
	}
	return tensor.Shape{rows, channels, height, width}
}

// Numbers is a list of numbers that may be written as a single one.
type Numbers[T int | float64] []T

// UnmarshalJSON reads a number or a list of them.
func (n *Numbers[T]) UnmarshalJSON(text []byte) error {
	var list []T
	if err := json.Unmarshal(text, &list); err == nil {
		*n = list
		return nil
	}
	var one T
	if err := json.Unmarshal(text, &one); err != nil {
		kind := "number"
		if _, whole := any(one).(int); whole {
			kind = "whole number"
		}
		return fmt.Errorf("expected a %s or a list of them, not %s", kind, text)
	}
	*n = Numbers[T]{one}
	return nil
}

// ImageOptions configures the operation that turns image files into a tensor of pixels.
type ImageOptions struct {
	// Resize is empty, the shorter side, or height and width.
	Resize Numbers[int] `json:"resize,omitempty"`
	Filter Filter       `json:"filter"`
	Fit    Fit          `json:"fit"`
	// Crop is taken from the centre after resizing. Once complete it is empty, or height and width.
	Crop Numbers[int] `json:"crop,omitempty"`
	// Fill is the grey level, from 0 to 255, of pixels that the image does not cover.
	Fill  int   `json:"fill,omitempty"`
	Color Color `json:"color"`
	// Mean and Std apply to values from 0 to 1. Once complete they have an entry
	// for each output channel, or none with UINT8.
	Mean     Numbers[float64] `json:"mean,omitempty"`
	Std      Numbers[float64] `json:"std,omitempty"`
	Layout   Layout           `json:"layout"`
	Datatype tensor.Datatype  `json:"datatype"`
	// MaxPixels bounds the width times the height of an input.
	MaxPixels int `json:"max_pixels"`
}

// Complete implements Operation.
func (o *ImageOptions) Complete(v *Version, _ fs.FS) error {
	if err := cmp.Or(
		chooseOption("filter", &o.Filter, FilterBilinear, FilterNearest, FilterBicubic, FilterLanczos, FilterBox),
		chooseOption("fit", &o.Fit, FitStretch, FitCrop, fitCover, FitPad),
		chooseOption("color", &o.Color, ColorRGB, ColorBGR, ColorGray),
		chooseOption("layout", &o.Layout, LayoutNCHW, LayoutNHWC),
		countOption("max_pixels", &o.MaxPixels, defaultMaxPixels, math.MaxInt32),
		checkSides("resize", o.Resize),
		checkSides("crop", o.Crop),
	); err != nil {
		return err
	}
	if err := cmp.Or(o.completeGeometry(), o.completeValues()); err != nil {
		return err
	}

	height, width := -1, -1
	v.Batch, v.Instances = nil, 0
	if key, size := o.fixedSize(); size != nil {
		height, width = size[0], size[1]
		bytes := height * width * o.Color.Channels() * o.Datatype.Size()
		if bytes > MaxImageOutput {
			return optionError(key, "makes %d bytes of each image; the limit is %d", bytes, MaxImageOutput)
		}
		v.Batch = &Batch{MaxRows: min(imageBatchRows, MaxImageOutput/bytes)}
	}
	outputs := []tensor.Info{{Name: "pixels", Datatype: o.Datatype, Shape: o.Layout.Shape(-1, o.Color.Channels(), height, width)}}
	if o.Fit == FitPad {
		outputs = append(outputs,
			tensor.Info{Name: "scale", Datatype: tensor.FP32, Shape: tensor.Shape{-1}},
			tensor.Info{Name: "offset", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}})
	}
	input := acceptInput(v, tensor.Info{Name: "image", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}})
	return setSignature(v, "image", []tensor.Info{input}, outputs)
}

// fixedSize returns the height and width of every output and the key that sets them, if any does.
func (o *ImageOptions) fixedSize() (key string, size []int) {
	switch {
	case len(o.Crop) == 2:
		return "crop", o.Crop
	case len(o.Resize) == 2:
		return "resize", o.Resize
	default:
		return "", nil
	}
}

func checkSides(key string, sides []int) error {
	if len(sides) > 2 {
		return optionError(key, "has %d numbers; give one, or [height, width]", len(sides))
	}
	for _, side := range sides {
		if side < 1 || side > maxOutputSide {
			return optionError(key, "has a side of %d; each must be from 1 to %d", side, maxOutputSide)
		}
	}
	return nil
}

func (o *ImageOptions) completeGeometry() error {
	if o.Fit != FitStretch && len(o.Resize) != 2 {
		return optionError("fit", "is %s, which needs resize: [height, width]", o.Fit)
	}
	if o.Fit == fitCover {
		o.Fit = FitCrop
	}
	if o.Fill < 0 || o.Fill > math.MaxUint8 {
		return optionError("fill", "is %d; it must be from 0 to 255", o.Fill)
	}
	if len(o.Crop) == 0 {
		return nil
	}
	if o.Fit != FitStretch {
		return optionError("crop", "cannot be combined with fit: %s; give resize the final size", o.Fit)
	}
	o.Crop = Numbers[int]{o.Crop[0], o.Crop[len(o.Crop)-1]}
	if len(o.Resize) == 2 && (o.Crop[0] > o.Resize[0] || o.Crop[1] > o.Resize[1]) {
		return optionError("crop", "is %v, which does not fit in resize: %v", tensor.Shape(o.Crop), tensor.Shape(o.Resize))
	}
	return nil
}

func (o *ImageOptions) completeValues() error {
	o.Datatype = cmp.Or(o.Datatype, tensor.FP32)
	switch o.Datatype {
	case tensor.FP32, tensor.FP16:
	case tensor.Uint8:
		if len(o.Mean)+len(o.Std) > 0 {
			return optionError("datatype", "is UINT8, which keeps values from 0 to 255; remove mean and std, or use FP32")
		}
		return nil
	default:
		return optionError("datatype", "is %v; use one of FP32, FP16, UINT8", o.Datatype)
	}
	if err := cmp.Or(o.perChannel("mean", &o.Mean, 0), o.perChannel("std", &o.Std, 1)); err != nil {
		return err
	}
	if mean := slices.Max(o.Mean); mean > 1 {
		return optionError("mean", "has %v, but it applies to values from 0 to 1; divide mean and std by 255", mean)
	}
	if std := slices.Min(o.Std); std <= 0 {
		return optionError("std", "has %v; each value must be above 0", std)
	}
	return nil
}

func (o *ImageOptions) perChannel(key string, values *Numbers[float64], fallback float64) error {
	channels := o.Color.Channels()
	switch len(*values) {
	case channels:
	case 0:
		*values = slices.Repeat([]float64{fallback}, channels)
	case 1:
		*values = slices.Repeat(*values, channels)
	default:
		return optionError(key, "has %d numbers, but color: %s has %d channels; give one number, or one for each", len(*values), o.Color, channels)
	}
	return nil
}
