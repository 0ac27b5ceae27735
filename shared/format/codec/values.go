package codec

import (
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Values are the inputs or outputs of a call that a model's code makes. They mean what a Predict body with packed arrays
// and base64 would, and are read by the same rules, but what is large lies beside the JSON and need not be spelled out.
type Values struct {
	// JSON is an object.
	JSON []byte
	// Tensors has the arrays, and each file as a BYTES scalar.
	Tensors []tensor.Tensor
	// Files says which of them are files, and gives the media type of each, or the file name of an input.
	Files map[string]string
}

// DecodeValues is DecodePredict for values. The call shares their tensors' memory.
func DecodeValues(v *spec.Version, values Values) (Call, error) {
	if s := (scanner{text: values.JSON}); s.peek() != '{' {
		return Call{}, invalid("the inputs are not an object")
	}
	for _, t := range values.Tensors {
		if inputIndex(v, []byte(t.Name)) < 0 {
			return Call{}, unknownKey(v, []byte(t.Name))
		}
	}
	if v.Typed != nil {
		return decodeTypedValues(v, values)
	}
	s := scanner{text: values.JSON}
	inputs := readObject(v, &s)
	if err := s.finish(); err != nil {
		return Call{}, err
	}
	for _, t := range values.Tensors {
		info := &v.Inputs[inputIndex(v, []byte(t.Name))]
		if t.Datatype == info.Datatype {
			t.Shape = slices.Clone(fitShape(info, t.Shape))
			inputs = append(inputs, t)
			continue
		}
		s, a := scanner{text: spellTensor(t)}, newArray(info.Name, info.Datatype)
		a.readAll(&s)
		if err := s.finish(); err != nil {
			return Call{}, err
		}
		inputs = append(inputs, a.tensor(fitShape(info, a.shape())))
	}
	return Call{Form: Predict, Inputs: inputs, OutputInfos: v.Outputs}, nil
}

func decodeTypedValues(v *spec.Version, values Values) (Call, error) {
	c := newCalls(v, len(values.JSON)+tensor.DataSize(values.Tensors))
	for _, t := range values.Tensors {
		index := inputIndex(v, []byte(t.Name))
		info, format := &v.Inputs[index], c.schema(index).NotNull().Format
		label, isFile := values.Files[t.Name]
		fits := info.AnyRank && len(t.Shape) < tensor.MaxRank || !info.AnyRank && info.Shape[1:].Fits(t.Shape)
		var err error
		switch {
		case isFile && format == spec.FormatBinary && t.Datatype == tensor.Bytes && len(t.Shape) == 0:
			file := Field{Content: t.Elements()[0], Filename: label}
			if strings.Contains(label, "/") {
				file.Filename, file.ContentType = "", label
			}
			err = c.keep(index, c.fileCell(file))
		case format == spec.FormatTensor && t.Datatype == info.Datatype && fits:
			err = c.keep(index, tensor.Cell{Kind: tensor.CellNumbers, Datatype: t.Datatype, Shape: t.Shape, Data: t.Data})
		default:
			err = c.giveJSON(index, spellTensor(t))
		}
		if err != nil {
			return Call{}, err
		}
	}
	s := scanner{text: values.JSON}
	c.readBody(&s)
	if err := s.finish(); err != nil {
		return Call{}, err
	}
	return c.finish(), nil
}

// spellTensor is for a value that has to be cast, or refused, as it would be in a body.
func spellTensor(t tensor.Tensor) []byte {
	switch {
	case t.Datatype != tensor.Bytes:
		return appendPacked(nil, t)
	case len(t.Data) == 0:
		return []byte("[]")
	}
	elements := elementWriter{datatype: t.Datatype, rest: t.Data, binary: true}
	return elements.appendNested(nil, t.Shape)
}

// EncodeValues is EncodeAnswer for a call that DecodeValues has read. A model that is not typed gives only tensors.
func EncodeValues(call Call, outputs []tensor.Tensor) Values {
	if call.Typed == nil {
		return Values{JSON: []byte("{}"), Tensors: outputs}
	}
	values := Values{Files: map[string]string{}}
	var plain []tensor.Tensor
	for _, t := range outputs {
		cell := tensor.Cell{Kind: tensor.CellAbsent}
		if call.Single && len(t.Shape) > 0 && t.Rows() == 1 && (len(t.Shape) == 1 || t.Datatype != tensor.Bytes) {
			cell = t.Cells()[0]
		}
		switch schema := call.Typed.Outputs.Properties.Find(t.Name); {
		case cell.Kind == tensor.CellNumbers && call.Typed.GivesArray(t.Name):
			values.Tensors = append(values.Tensors, tensor.Tensor{Name: t.Name, Datatype: cell.Datatype, Shape: cell.Shape, Data: cell.Data})
		case cell.Kind == tensor.CellBytes && schema != nil && schema.NotNull().Format == spec.FormatBinary:
			info, _ := tensor.FindInfo(call.OutputInfos, t.Name)
			values.Files[t.Name] = fileType(info, cell)
			values.Tensors = append(values.Tensors, tensor.Tensor{Name: t.Name, Datatype: tensor.Bytes, Data: tensor.AppendElement(nil, string(cell.Data))})
		default:
			plain = append(plain, t)
		}
	}
	call.Exact = true
	values.JSON = append(appendTypedOutputs([]byte{'{'}, &call, plain), '}')
	return values
}
