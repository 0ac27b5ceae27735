package shadow

import (
	"bytes"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// compare judges each output of v that either answer has. Those that only the shadow's signature has harm no caller, and are left out.
func compare(v *spec.Version, served, copied []tensor.Tensor, tolerance float64) []status.OutputComparison {
	var outputs []status.OutputComparison
	for _, info := range v.Outputs {
		a, inServed := tensor.Find(served, info.Name)
		b, inCopied := tensor.Find(copied, info.Name)
		j := judge{tolerance: tolerance, json: info.ContentType == spec.ContentJSON}
		switch {
		case inServed && inCopied:
			j.tensors(a, b)
		case inServed || inCopied:
			j.differs = true
		default:
			continue
		}
		outputs = append(outputs, status.OutputComparison{Name: info.Name, Agrees: !j.differs, Difference: coarse(j.largest)})
	}
	return outputs
}

// coarse keeps two digits. Where one version gives 0, an exact difference would be the other's answer to somebody's request.
func coarse(difference float64) float64 {
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(min(difference, 1e308), 'e', 1, 64), 64) // It reads all that it writes.
	return rounded
}

// judge compares one output: floats within the tolerance, wherever they stand, and all else exactly.
type judge struct {
	tolerance float64
	json      bool
	differs   bool
	// largest is the largest difference between two finite floats.
	largest float64
}

func (j *judge) expect(same bool) bool {
	j.differs = j.differs || !same
	return same
}

func (j *judge) tensors(a, b tensor.Tensor) {
	switch {
	case a.Datatype == b.Datatype && slices.Equal(a.Shape, b.Shape) && bytes.Equal(a.Data, b.Data):
	case a.Boxed() || b.Boxed():
		j.rows(a, b)
	case !j.expect(slices.Equal(a.Shape, b.Shape) && (a.Datatype == tensor.Bytes) == (b.Datatype == tensor.Bytes)):
	case a.Datatype == tensor.Bytes:
		others := b.Elements()
		for i, element := range a.Elements() {
			j.elements(element, others[i])
		}
	case a.Datatype.IsFloat() || b.Datatype.IsFloat():
		others := b.Float64s()
		for i, value := range a.Float64s() {
			j.floats(value, others[i])
		}
	default: // Whole numbers of one datatype have been compared as bytes.
		j.expect(a.Datatype != b.Datatype && (a.Datatype == tensor.Bool) == (b.Datatype == tensor.Bool) && slices.Equal(a.Float64s(), b.Float64s()))
	}
}

// rows is for a typed model's tensors, whose rows may be null or have shapes of their own.
func (j *judge) rows(a, b tensor.Tensor) {
	hasCells := func(t tensor.Tensor) bool { return len(t.Shape) == 1 || len(t.Shape) > 1 && t.Datatype != tensor.Bytes }
	if !j.expect(hasCells(a) && hasCells(b) && a.Rows() == b.Rows()) {
		return
	}
	others := b.Cells()
	for i, cell := range a.Cells() {
		switch other := others[i]; {
		case !j.expect(cell.Kind == other.Kind):
		case cell.Kind == tensor.CellNumbers:
			j.tensors(tensor.Tensor{Datatype: cell.Datatype, Shape: cell.Shape, Data: cell.Data}, tensor.Tensor{Datatype: other.Datatype, Shape: other.Shape, Data: other.Data})
		default:
			j.elements(cell.Data, other.Data)
		}
	}
}

func (j *judge) elements(a, b []byte) {
	if bytes.Equal(a, b) || !j.expect(j.json) {
		return
	}
	x, errX := parse(a)
	y, errY := parse(b)
	if j.expect(errX == nil && errY == nil) {
		j.values(x, y)
	}
}

func parse(text []byte) (value any, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	err = decoder.Decode(&value)
	return value, err
}

// values compares JSON, in which the order of keys means nothing.
func (j *judge) values(a, b any) {
	switch a := a.(type) {
	case map[string]any:
		others, ok := b.(map[string]any)
		j.expect(ok && len(a) == len(others))
		for key, value := range a {
			if other, found := others[key]; j.expect(found) {
				j.values(value, other)
			}
		}
	case []any:
		if others, ok := b.([]any); j.expect(ok && len(a) == len(others)) {
			for i, value := range a {
				j.values(value, others[i])
			}
		}
	case json.Number:
		if other, ok := b.(json.Number); j.expect(ok) {
			j.numbers(a, other)
		}
	default:
		j.expect(a == b)
	}
}

// numbers takes those without a fraction or an exponent for labels.
func (j *judge) numbers(a, b json.Number) {
	x, errX := a.Float64()
	y, errY := b.Float64()
	if errX == nil && errY == nil && strings.ContainsAny(string(a+b), ".eE") {
		j.floats(x, y)
	} else {
		j.expect(a == b)
	}
}

func (j *judge) floats(a, b float64) {
	if a == b || math.IsNaN(a) && math.IsNaN(b) {
		return
	}
	difference := math.Abs(a - b)
	if j.expect(!math.IsNaN(difference) && !math.IsInf(difference, 0)) {
		j.largest = max(j.largest, difference)
		j.expect(difference <= j.tolerance*max(1, math.Abs(a)))
	}
}
