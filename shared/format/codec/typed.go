package codec

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// A key that is left out, or that holds for every row, takes room in each row though it took none in the body.
// So the inputs may be larger than the body, but only by this much.
const growthFactor, growthAllowance = 16, 16 << 20

// calls collects the calls of a typed model, as a row each.
type calls struct {
	v       *spec.Version
	columns []column
	rows    int
	// single means that the body is one call, whose answer holds no lists of rows.
	single bool
	// given has the values of the call being read, by input. More than one, or listed, makes rows of it.
	given  [][]tensor.Cell
	listed []bool
	// room is how many more bytes the columns may take.
	room    int
	checker checker
}

func newCalls(v *spec.Version, bodySize int) *calls {
	n := len(v.Inputs)
	c := &calls{v: v, columns: make([]column, n), given: make([][]tensor.Cell, n), listed: make([]bool, n), single: true}
	c.room = growthFactor*bodySize + growthAllowance
	c.checker = checker{defs: v.Typed.Defs, patience: c.room}
	return c
}

// decodeTyped is DecodePredict for a typed model.
func decodeTyped(v *spec.Version, contentType string, body []byte) (Call, error) {
	media := mediaType(contentType)
	raw, takesRaw := wholeInput(v)
	switch {
	case len(body) == 0 && len(v.Typed.Inputs.Required) == 0:
		return DecodeFields(v, nil)
	case len(body) == 0:
		return Call{}, invalid("the body is empty; %s", expectedBody(v))
	case media == formData:
		return decodeMultipartFields(v, contentType, body)
	case media == octetStream && !takesRaw:
		return Call{}, invalid("a body of type %s is a raw file, but %s; send that as application/json", octetStream, expectedBody(v))
	case media == octetStream:
		return decodeRaw(v, Field{Name: raw.Name, Content: body})
	}
	text := charset.Convert(body)
	s := scanner{text: text}
	bracketed := s.peek() == '{' || s.peek() == '['
	switch {
	case isUnmarkedUTF16(text):
		return Call{}, invalid("%s", unmarkedUTF16)
	case opensObject(v, text) || opensRecords(v, text) || bracketed && (!takesRaw || isJSONType(media) || isStringArray(text)):
		c := newCalls(v, len(text))
		c.readBody(&s)
		if err := s.finish(); err != nil {
			return Call{}, err
		}
		return c.finish(), nil
	case isWrappedRequest(v, text):
		return Call{}, invalid("the body is a request with something before it, such as a quote or a comment; %s", expectedBody(v))
	case media == urlEncoded && formField.Match(body):
		return decodeURLFields(v, body)
	case !takesRaw || isJSONType(media) && !isBinary(raw):
		return Call{}, invalid("the body is not a JSON object, an array of objects or a form; %s", expectedBody(v))
	}
	return decodeRaw(v, Field{Name: raw.Name, Content: body, ContentType: media})
}

func decodeRaw(v *spec.Version, body Field) (Call, error) {
	call, err := DecodeFields(v, []Field{body})
	call.Raw = body.Name
	return call, err
}

// wholeInput returns the file or the text that a whole body may be.
func wholeInput(v *spec.Version) (*tensor.Info, bool) {
	info, ok := fileInput(v)
	return info, ok && info.ContentType != spec.ContentJSON && !v.Typed.Table
}

func (c *calls) readBody(s *scanner) {
	if s.peek() == '{' {
		if err := c.readCall(s); err != nil {
			s.fail(err)
		}
		return
	}
	c.single = false
	for i := 0; s.more(']', i); i++ {
		if s.peek() != '{' {
			s.fail(invalid("row %d must be an object, not %s; %s", i, clip(s.skip()), expectedBody(c.v)))
			return
		}
		if err := c.readCall(s); err != nil {
			s.fail(infer.Errorf(infer.AsError(err).Code, "row %d: %v", i, err))
		}
	}
	if len(c.columns) == 0 && c.rows != 1 {
		s.fail(invalid("model %q has no inputs, so it takes one call at a time; send {}", c.v.Model))
	}
}

// readCall reads one object. A mistake in its syntax is left in the scanner.
func (c *calls) readCall(s *scanner) error {
	index := -1
	for i := 0; s.more('}', i); i++ {
		name := s.key()
		// Keys mostly come in the signature's order, which spares a wide table the search.
		index++
		if index >= len(c.columns) || c.v.Inputs[index].Name != string(name) {
			index = inputIndex(c.v, name)
		}
		switch {
		case index < 0 && c.v.Typed.Table:
			s.skip()
		case index < 0:
			return unknownKey(c.v, name)
		case len(c.given[index]) > 0 || c.listed[index]:
			return givenTwice(c.v.Inputs[index].Name)
		default:
			if err := c.readKey(s, index); err != nil {
				return err
			}
		}
	}
	return c.endCall()
}

func unknownKey(v *spec.Version, name []byte) error {
	return invalid("model %q has no input %q; %s", v.Model, clip(name), suggest.Hint(string(name), tensor.NameList(v.Inputs)))
}

func (c *calls) schema(index int) *spec.Schema { return c.v.Typed.Inputs.Properties[index].Schema }

func (c *calls) readKey(s *scanner, index int) error {
	if !c.single || !c.v.Typed.ListsAreRows || s.peek() != '[' || !c.holdsRows(*s, index) {
		return c.give(s, index)
	}
	c.listed[index] = true
	for i := 0; s.more(']', i); i++ {
		if err := c.give(s, index); err != nil {
			return infer.Errorf(infer.AsError(err).Code, "row %d: %v", i, err)
		}
	}
	return nil
}

// holdsRows reports whether the next value is nested in more lists than one value of the input is.
func (c *calls) holdsRows(s scanner, index int) bool {
	info := &c.v.Inputs[index]
	if info.AnyRank || info.ContentType == spec.ContentJSON {
		return false
	}
	for range info.Shape {
		if !s.word("[") {
			return false
		}
	}
	return true
}

// give reads one value of an input.
func (c *calls) give(s *scanner, index int) error {
	cell, fault := c.readCell(s, index)
	if fault != nil {
		return fault.at(c.v.Inputs[index].Name)
	}
	return c.keep(index, cell)
}

func (c *calls) keep(index int, cell tensor.Cell) error {
	const cellSize = 80
	if len(c.given[index]) > 0 {
		c.room -= cellSize
	}
	c.given[index] = append(c.given[index], cell)
	return c.checkRoom()
}

func (c *calls) checkRoom() error {
	if c.room < 0 {
		return infer.Errorf(infer.TooLarge, "the rows take more than %d times the size of the body once each has every input; send fewer at a time", growthFactor)
	}
	return nil
}

func (c *calls) readCell(s *scanner, index int) (tensor.Cell, *misfit) {
	info, schema := &c.v.Inputs[index], c.schema(index)
	if s.word("null") {
		return c.null(index)
	}
	// A model that was fitted on a column of booleans seldom remembers that they were not numbers.
	if c.v.Typed.Table && len(info.Shape) == 1 && (info.Datatype.IsFloat() || info.Datatype.IsInteger()) {
		switch {
		case s.word("true"):
			s = &scanner{text: []byte("1")}
		case s.word("false"):
			s = &scanner{text: []byte("0")}
		}
	}
	if info.Datatype != tensor.Bytes {
		return c.readNumbers(s, info, schema.NotNull())
	}
	if info.ContentType == spec.ContentJSON {
		text, fault := c.checker.copy(s, schema)
		return tensor.Cell{Data: text}, fault
	}
	schema = schema.NotNull()
	if schema.Format == spec.FormatBinary {
		file, fault := readFile(s, schema)
		return c.fileCell(file), fault
	}
	if s.peek() != '"' {
		return tensor.Cell{}, expecting(s, "text")
	}
	text := s.string()
	return tensor.Cell{Data: text}, checkText(text, schema)
}

func (c *calls) null(index int) (tensor.Cell, *misfit) {
	info, schema := &c.v.Inputs[index], c.schema(index)
	switch {
	case c.v.Typed.Table && len(info.Shape) == 1 && info.Datatype == tensor.FP64:
		// As NaN, it keeps the column a plain tensor, which merges with those of other requests.
		return tensor.Cell{Kind: tensor.CellNumbers, Datatype: tensor.FP64, Data: binary.LittleEndian.AppendUint64(nil, math.Float64bits(math.NaN()))}, nil
	case !c.v.Typed.Table && !schema.Nullable() && info.Optional:
		return tensor.Cell{}, &misfit{problem: "it cannot be null; leave it out to get the default"}
	case !c.v.Typed.Table && !schema.Nullable():
		return tensor.Cell{}, &misfit{problem: "it cannot be null"}
	case info.Optional && string(schema.Default) == "null":
		return tensor.Cell{Kind: tensor.CellAbsent}, nil
	case info.ContentType == spec.ContentJSON:
		return tensor.Cell{Data: []byte("null")}, nil
	}
	return tensor.Cell{Kind: tensor.CellNull}, nil
}

func (c *calls) readNumbers(s *scanner, info *tensor.Info, schema *spec.Schema) (tensor.Cell, *misfit) {
	// An array has nothing to check but its shape, and may be too large to be read twice.
	if schema.Format != spec.FormatTensor {
		start := s.pos
		if fault := c.checker.check(s, schema); fault != nil || s.err != nil {
			return tensor.Cell{}, fault
		}
		s.pos = start
	}
	a := newArray(info.Name, info.Datatype)
	a.read(s, 0)
	if s.err != nil {
		return tensor.Cell{}, &misfit{err: s.err}
	}
	shape, want := slices.Clone(a.shape()), info.Shape[1:]
	if !info.AnyRank && len(shape) > 0 && len(shape) < len(want) {
		shape = appendImplied(nil, shape, want)
	}
	if info.AnyRank && len(shape) >= tensor.MaxRank || !info.AnyRank && !want.Fits(shape) {
		return tensor.Cell{}, &misfit{problem: fmt.Sprintf("expected the shape %v, found %v", want, shape)}
	}
	return tensor.Cell{Kind: tensor.CellNumbers, Datatype: info.Datatype, Shape: shape, Data: a.data}, nil
}

// fileCell keeps a file's label for a Python class, which may want a path with the right suffix.
func (c *calls) fileCell(file Field) tensor.Cell {
	if c.v.Runtime != spec.RuntimePython {
		return tensor.Cell{Data: file.Content}
	}
	return tensor.Cell{Data: file.Content, Label: file.label()}
}

// endCall adds what has been given as one row, or as many as its lists have items.
func (c *calls) endCall() error {
	rows, first := 1, slices.Index(c.listed, true)
	if first >= 0 {
		rows, c.single = len(c.given[first]), false
	}
	for i := range c.columns {
		info, given := &c.v.Inputs[i], c.given[i]
		switch {
		case c.listed[i] && len(given) != rows:
			return invalid("inputs %q and %q are lists of rows, but have %d and %d", c.v.Inputs[first].Name, info.Name, rows, len(given))
		case len(given) == 0 && !c.listed[i] && (!info.Optional || slices.Contains(c.v.Typed.Inputs.Required, info.Name)):
			return invalid("input %q is missing; %s", info.Name, expectedBody(c.v))
		}
		for row := range rows {
			cell := tensor.Cell{Kind: tensor.CellAbsent}
			if len(given) > 0 {
				cell = given[min(row, len(given)-1)]
			}
			c.room -= c.columns[i].add(cell)
			if err := c.checkRoom(); err != nil {
				return err
			}
		}
		c.given[i] = given[:0]
	}
	clear(c.listed)
	c.rows += rows
	return nil
}

func (c *calls) finish() Call {
	call := Call{Form: Predict, OutputInfos: c.v.Outputs, Typed: c.v.Typed, Single: c.single}
	if c.rows == 0 {
		call.Inputs = tensor.Empty(c.v.Inputs)
		return call
	}
	call.Inputs = make([]tensor.Tensor, 0, len(c.columns))
	for i := range c.columns {
		// If every input is left out, the last still says how many rows there are.
		if c.columns[i].filled || i == len(c.columns)-1 && len(call.Inputs) == 0 {
			call.Inputs = append(call.Inputs, c.columns[i].tensor(c.v.Inputs[i].Name))
		}
	}
	return call
}

// column collects the rows of one input. They are plain numbers until one differs from the others, and boxed from then on.
type column struct {
	// like is the first row, while all are numbers of its shape.
	like   tensor.Cell
	boxed  bool
	filled bool
	rows   int
	data   []byte
}

// add copies a row, and returns by how many bytes the column has grown.
func (c *column) add(cell tensor.Cell) int {
	before := len(c.data)
	if c.rows == 0 {
		c.like = cell
	}
	if !c.boxed && (cell.Kind != tensor.CellNumbers || !slices.Equal(cell.Shape, c.like.Shape)) {
		plain, row := c.data, c.like
		c.boxed, c.data = true, nil
		for size, i := len(row.Data), 0; i < c.rows; i++ {
			row.Data = plain[i*size : (i+1)*size]
			c.data = tensor.AppendCell(c.data, row)
		}
	}
	switch {
	case c.boxed:
		c.data = tensor.AppendCell(c.data, cell)
	case c.rows == 0:
		c.data = slices.Clip(cell.Data) // Numbers never share the body's memory.
	default:
		c.data = append(c.data, cell.Data...)
	}
	c.rows++
	c.filled = c.filled || cell.Kind != tensor.CellAbsent
	return len(c.data) - before
}

func (c *column) tensor(name string) tensor.Tensor {
	if c.boxed {
		return tensor.Tensor{Name: name, Datatype: tensor.Bytes, Shape: tensor.Shape{c.rows}, Data: c.data}
	}
	return tensor.Tensor{Name: name, Datatype: c.like.Datatype, Shape: append(tensor.Shape{c.rows}, c.like.Shape...), Data: c.data}
}
