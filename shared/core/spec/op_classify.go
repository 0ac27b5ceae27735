package spec

import (
	"io/fs"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const classifyBatchRows = 256

// ClassifyOptions configures the operation that names the highest scores of each row.
type ClassifyOptions struct {
	// Labels may be zero, and a class is then named by its index.
	Labels Labels `json:"labels,omitzero"`
	// TopK is how many classes each row reports. 0 means the best one, with no dimension for it.
	TopK int `json:"top_k,omitempty"`
	// Softmax turns the scores into probabilities first.
	Softmax bool `json:"softmax,omitempty"`
}

// Complete implements Operation.
func (o *ClassifyOptions) Complete(v *Version, files fs.FS) error {
	classes, err := o.countClasses(files)
	if err != nil {
		return err
	}
	scores := acceptInput(v, tensor.Info{Name: "scores", Datatype: tensor.FP32, Shape: tensor.Shape{-1, classes}}, tensor.FP16, tensor.FP64)
	if o.TopK < 0 {
		return optionError("top_k", "is %d; it must be at least 1", o.TopK)
	}
	if classes := scores.Shape[1]; classes != -1 && o.TopK > classes {
		return optionError("top_k", "is %d, but there are only %d classes", o.TopK, classes)
	}
	v.Batch, v.Instances = &Batch{MaxRows: classifyBatchRows}, 1
	return setSignature(v, "classify", []tensor.Info{scores}, []tensor.Info{
		{Name: "label", Datatype: tensor.Bytes, Shape: o.OutputShape(-1)},
		{Name: "score", Datatype: tensor.FP32, Shape: o.OutputShape(-1)},
	})
}

// OutputShape is the shape of both outputs.
func (o *ClassifyOptions) OutputShape(rows int) tensor.Shape {
	if o.TopK == 0 {
		return tensor.Shape{rows}
	}
	return tensor.Shape{rows, o.TopK}
}

// countClasses returns the number of labels, or -1 without any.
func (o *ClassifyOptions) countClasses(files fs.FS) (int, error) {
	switch {
	case o.Labels.File != "":
		if err := fileOption("labels", &o.Labels.File, files); err != nil {
			return 0, err
		}
	case o.Labels.List == nil:
		return -1, nil
	}
	labels, err := o.Labels.Read(files)
	if err != nil {
		return 0, &FieldError{Path: []string{"with", "labels"}, Message: err.Error()}
	}
	if len(labels) == 0 {
		return 0, optionError("labels", "is empty; give one label for each class, or leave it out to get indexes")
	}
	return len(labels), nil
}
