package codec

import (
	"cmp"
	"math"
	"slices"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// maxClassesSize bounds the text of one classified output, which can be many times its numbers.
const maxClassesSize = 64 << 20

// CheckClassification says why an output of v cannot be given as its k best classes. An API asks before it calls the model.
func CheckClassification(v *spec.Version, output string, k int) error {
	if k < 0 {
		return invalid(`output %q: "classification" is %d; give the number of classes to return`, output, k)
	}
	if info, ok := tensor.FindInfo(v.Outputs, output); ok && k > 0 {
		return checkScores(info.Name, info.Datatype)
	}
	return nil
}

func checkScores(output string, datatype tensor.Datatype) error {
	if !datatype.IsFloat() && !datatype.IsInteger() {
		return invalid(`output %q is %v, but "classification" ranks numbers`, output, datatype)
	}
	return nil
}

// Classified returns the valid outputs of v, with those that the call wants as a classification replaced.
// Unless the call wants plain values, those of a typed model are also unboxed.
func (c *Call) Classified(v *spec.Version, outputs []tensor.Tensor) (_ []tensor.Tensor, err error) {
	if v.Typed != nil && c.Typed == nil {
		outputs, err = Unboxed(outputs)
	}
	if len(c.Classes) == 0 || err != nil {
		return outputs, err
	}
	outputs = slices.Clone(outputs)
	for i, t := range outputs {
		if k := c.Classes[t.Name]; k > 0 {
			outputs[i], err = ClassifyOutput(v, t, k)
			if err != nil {
				return nil, err
			}
		}
	}
	return outputs, nil
}

// ClassifyOutput is Classify with the labels and the batching that v declares.
func ClassifyOutput(v *spec.Version, t tensor.Tensor, k int) (tensor.Tensor, error) {
	info, _ := tensor.FindInfo(v.Outputs, t.Name)
	// Triton takes a model with max_batch_size 0 whole. An ONNX model without batching is like one.
	whole := v.Runtime == spec.RuntimeONNX || v.Triton != nil && v.Triton.MaxBatchSize == 0
	freeRows := !whole && len(info.Shape) > 1 && info.Shape[0] == -1
	return Classify(t, k, v.Labels[t.Name], v.Batch != nil || freeRows)
}

// Classify gives the k highest elements of a valid tensor as Triton's classification extension does: BYTES of the form
// "value:index[:label]", best first. The shape is [rows, k] if dimension 0 is a batch, and otherwise [k], with
// k cut to the elements there are. Ties go to the lower index, and NaN comes last.
func Classify(t tensor.Tensor, k int, labels []string, batched bool) (tensor.Tensor, error) {
	if err := checkScores(t.Name, t.Datatype); err != nil {
		return tensor.Tensor{}, err
	}
	rows, width, shape := 1, t.Shape.Elements(), tensor.Shape{}
	if batched && len(t.Shape) > 0 {
		rows, width, shape = t.Shape[0], t.Shape[1:].Elements(), tensor.Shape{t.Shape[0]}
	}
	k = max(min(k, width), 0)
	classes := tensor.Tensor{Name: t.Name, Datatype: tensor.Bytes, Shape: append(shape, k)}
	if rows == 0 || k == 0 {
		return classes, nil
	}
	scores := newScores(t)
	order := make([]int, width)
	var text []byte
	for start := 0; start < rows*width; start += width {
		for i := range order {
			order[i] = i
		}
		slices.SortFunc(order, func(a, b int) int { return cmp.Or(scores.compare(start+b, start+a), a-b) })
		for _, index := range order[:k] {
			text = strconv.AppendInt(append(scores.appendText(text[:0], start+index), ':'), int64(index), 10)
			if index < len(labels) && labels[index] != "" {
				text = append(append(text, ':'), labels[index]...)
			}
			classes.Data = tensor.AppendElement(classes.Data, text)
			if len(classes.Data) > maxClassesSize {
				return tensor.Tensor{}, infer.Errorf(infer.TooLarge,
					"the %d best classes of %d rows of output %q take more than %d bytes; ask for fewer", k, rows, t.Name, maxClassesSize)
			}
		}
	}
	return classes, nil
}

// scores are the elements of a numeric tensor.
type scores struct {
	tensor.Tensor
	values []float64
	// compare is exact for 64-bit integers too.
	compare func(i, j int) int
}

func newScores(t tensor.Tensor) scores {
	s := scores{Tensor: t}
	switch t.Datatype {
	case tensor.Int64:
		s.compare = byIndex(tensor.Values[int64](t))
	case tensor.Uint64:
		s.compare = byIndex(tensor.Values[uint64](t))
	default:
		s.values = t.Float64s()
		s.compare = byIndex(s.values)
	}
	return s
}

func byIndex[T cmp.Ordered](values []T) func(i, j int) int {
	return func(i, j int) int { return cmp.Compare(values[i], values[j]) }
}

// appendText writes a float as C's %f does, which Python's float and C's strtod read back.
func (s *scores) appendText(buf []byte, i int) []byte {
	if s.Datatype.IsInteger() {
		w := elementWriter{datatype: s.Datatype, rest: s.Data[i*s.Datatype.Size():]}
		return w.appendNext(buf)
	}
	switch value := s.values[i]; {
	case math.IsNaN(value):
		return append(buf, "nan"...)
	case math.IsInf(value, 1):
		return append(buf, "inf"...)
	case math.IsInf(value, -1):
		return append(buf, "-inf"...)
	default:
		return strconv.AppendFloat(buf, value, 'f', 6, 64)
	}
}
