package codec

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"io"
	"mime"
	"mime/multipart"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

var (
	suffixPattern = regexp.MustCompile(`(\.tar|\.nii|\.csv|\.jsonl?)?\.[A-Za-z0-9]{1,16}$`)
	mediaPattern  = regexp.MustCompile(`^[\w.+-]{1,40}/[\w.+-]{1,100}$`)
	// wordsPattern matches words, names and paths that happen to be base64 too. Real base64 has capitals all over.
	wordsPattern = regexp.MustCompile(`^([A-Z]?[a-z0-9]*[/_\r\n-])*[A-Z]?[a-z0-9]*$`)
)

// Field is a value that is not spelled as JSON: a form's, a command line's, or a cell of a table.
type Field struct {
	Name    string
	Content []byte
	// Filename and ContentType are what the sender says of a file, if anything.
	Filename, ContentType string
	// JSON means that Content is a JSON value after all.
	JSON bool
}

// label is what a boxed row keeps of a file's name or type.
func (f Field) label() string {
	if suffix := suffixPattern.FindString(f.Filename); suffix != "" {
		return suffix
	}
	if media := mediaType(f.ContentType); media != octetStream && media != urlEncoded && mediaPattern.MatchString(media) {
		return media
	}
	return ""
}

// appendJSON writes a file as it is inside a JSON value.
func (f Field) appendJSON(buf []byte) []byte {
	buf = append(base64.StdEncoding.AppendEncode(append(buf, `{"b64":"`...), f.Content), '"')
	if f.Filename != "" {
		buf = appendString(append(buf, `,"filename":`...), f.Filename)
	}
	if f.ContentType != "" {
		buf = appendString(append(buf, `,"content_type":`...), f.ContentType)
	}
	return append(buf, '}')
}

// readFile reads base64, bare or as {"b64": "..."}, or a data URL. Text is never the content, or a path or a URL to fetch.
func readFile(s *scanner, schema *spec.Schema) (Field, *misfit) {
	const want = `a file, as base64, {"b64": "..."} or a data: URL`
	if s.peek() == '"' {
		text := s.string()
		if file, ok := readDataURL(text); ok {
			return file, nil
		}
		if content, ok := decodeBase64(text); ok && len(content) > 0 && (rulesOutText(schema) || isMeantAsBase64(text, content)) {
			return Field{Content: content}, nil
		}
		return Field{}, &misfit{problem: fmt.Sprintf("expected %s, found the text %q; a path or a URL is never opened", want, clip(text))}
	}
	if s.peek() != '{' {
		return Field{}, expecting(s, want)
	}
	var file Field
	var found bool
	for i := 0; s.more('}', i); i++ {
		key := string(s.key())
		if s.peek() != '"' || key != "b64" && key != "filename" && key != "content_type" {
			return Field{}, &misfit{path: []string{"." + clip([]byte(key))}, problem: `a file has only the texts "b64", "filename" and "content_type"`}
		}
		switch text := s.string(); key {
		case "filename":
			file.Filename = string(text)
		case "content_type":
			file.ContentType = string(text)
		default:
			file.Content, found = decodeBase64(text)
		}
	}
	if !found && s.err == nil {
		return Field{}, &misfit{problem: `a file needs "b64", which holds base64 and nothing else`}
	}
	return file, nil
}

func rulesOutText(schema *spec.Schema) bool {
	declared := schema.ContentMediaType
	return declared != "" && declared != spec.ContentAny && declared != octetStream && !isTextType(declared)
}

// isMeantAsBase64 tells base64 from text such as "test" or "/tmp/abc", which also decodes, to bytes that nobody meant. It must
// have its padding, and must not read as words unless what it decodes to is text.
func isMeantAsBase64(text, content []byte) bool {
	if (len(text)-bytes.Count(text, []byte("\n"))-bytes.Count(text, []byte("\r")))%4 != 0 {
		return false
	}
	return !wordsPattern.Match(text) || !bytes.ContainsFunc(content, func(r rune) bool { return r > unicode.MaxASCII || !unicode.IsPrint(r) })
}

func readDataURL(text []byte) (Field, bool) {
	rest, isURL := bytes.CutPrefix(text, []byte("data:"))
	if !isURL {
		return Field{}, false
	}
	media, encoded, isBase64 := bytes.Cut(rest, []byte(";base64,"))
	content, ok := decodeBase64(encoded)
	return Field{Content: content, ContentType: mediaType(string(media))}, isBase64 && ok
}

// decodeBase64 takes either alphabet, with or without padding and line breaks.
func decodeBase64(encoded []byte) ([]byte, bool) {
	encoding := base64.RawStdEncoding
	if bytes.IndexByte(encoded, '-') >= 0 || bytes.IndexByte(encoded, '_') >= 0 {
		encoding = base64.RawURLEncoding
	}
	content, err := encoding.AppendDecode(nil, bytes.TrimRight(encoded, "=\r\n"))
	return content, err == nil
}

func decodeMultipartFields(v *spec.Version, contentType string, body []byte) (Call, error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || parameters["boundary"] == "" {
		return Call{}, invalid("the type %s needs a boundary; let the HTTP client set the Content-Type header itself", formData)
	}
	reader := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
	var fields []Field
	for n := 0; ; n++ {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the form was cut short.
			break
		}
		var content []byte
		if err == nil {
			content, err = io.ReadAll(part)
		}
		if err != nil {
			return Call{}, invalid("part %d of the multipart form cannot be read: %s", n, clip([]byte(err.Error())))
		}
		if len(content) > 0 || !leftBlank(&tensor.Info{Datatype: tensor.Bytes}, part) {
			fields = append(fields, Field{Name: part.FormName(), Content: content, Filename: part.FileName(), ContentType: part.Header.Get("Content-Type")})
		}
	}
	if err := checkClosed(body, parameters["boundary"]); err != nil {
		return Call{}, err
	}
	return DecodeFields(v, fields)
}

func decodeURLFields(v *spec.Version, body []byte) (Call, error) {
	const maxFields = 1 << 16
	var fields []Field
	for pair := range strings.SplitSeq(string(body), "&") {
		name, value, _ := strings.Cut(pair, "=")
		name, badName := url.QueryUnescape(name)
		value, badValue := url.QueryUnescape(value)
		switch {
		case badName != nil || badValue != nil:
			return Call{}, invalid("the form's field %q has a %% that is no escape; write it as %%25 (curl --data-urlencode), or send JSON", clip([]byte(pair)))
		case len(fields) == maxFields:
			return Call{}, invalid("the form has more than %d fields; send JSON", maxFields)
		case pair == "":
			continue
		}
		if index := inputIndex(v, []byte(name)); index >= 0 && isBinary(&v.Inputs[index]) {
			return Call{}, invalid("input %q is a file, which a URL-encoded form cannot hold; upload it (curl -F %s=@FILE)", name, name)
		}
		fields = append(fields, Field{Name: name, Content: []byte(value)})
	}
	return DecodeFields(v, fields)
}

// DecodeFields reads one call of a typed model from a form. Text and files are taken as they are, and anything else as
// JSON. A name that is repeated gives the items of a list. An empty field is left out, unless it is for text.
func DecodeFields(v *spec.Version, fields []Field) (Call, error) {
	byInput, size := make([][]Field, len(v.Inputs)), 0
	for _, field := range fields {
		index := inputIndex(v, []byte(field.Name))
		if index >= 0 {
			byInput[index], size = append(byInput[index], field), size+len(field.Content)
		} else if !v.Typed.Table {
			return Call{}, unknownKey(v, []byte(field.Name))
		}
	}
	c := newCalls(v, size)
	for index, given := range byInput {
		if err := c.giveFields(index, given); err != nil {
			return Call{}, err
		}
	}
	if err := c.endCall(); err != nil {
		return Call{}, err
	}
	return c.finish(), nil
}

func (c *calls) giveFields(index int, fields []Field) error {
	schema := c.schema(index).NotNull()
	if schema.Type == "array" && len(fields) > 0 && (len(fields) > 1 || !spellsList(fields[0], schema)) {
		return c.giveItems(index, fields)
	}
	if len(fields) > 1 && !c.v.Typed.ListsAreRows {
		return invalid("input %q is given %d times, but takes one value; for several calls, send a JSON array of objects", fields[0].Name, len(fields))
	}
	c.listed[index] = len(fields) > 1
	for _, field := range fields {
		var err error
		switch blank := len(field.Content) == 0 && field.Filename == ""; {
		case blank && (c.v.Typed.Table || c.listed[index] && !isText(schema)):
			err = c.giveJSON(index, []byte("null"))
		case blank && (!isText(schema) || schema.Enum != nil || schema.Format != ""):
		case schema.Format == spec.FormatBinary && !field.JSON:
			err = c.keep(index, c.fileCell(field))
		default:
			var text []byte
			if text, err = c.spell(nil, field, c.schema(index)); err == nil {
				err = c.giveJSON(index, text)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func isText(schema *spec.Schema) bool {
	return schema.Type == "string" && schema.Format != spec.FormatBinary
}

// spellsList reports whether a lone field is a whole list, or blank, rather than a list's one item.
func spellsList(field Field, schema *spec.Schema) bool {
	if schema.Items != nil && schema.Items.NotNull().Format == spec.FormatBinary && field.Filename != "" {
		return false
	}
	s := scanner{text: charset.Convert(field.Content)}
	return field.JSON || len(field.Content) == 0 || s.peek() == '[' || s.word("null") && s.peek() == 0
}

func (c *calls) giveItems(index int, fields []Field) (err error) {
	schema, text := c.schema(index).NotNull(), []byte{'['}
	for i, field := range fields {
		item := schema.Items
		if i < len(schema.PrefixItems) {
			item = schema.PrefixItems[i]
		} else if item == nil {
			item = &spec.Schema{}
		}
		text, err = c.spell(text, field, item)
		if err != nil {
			return err
		}
		text = append(text, ',')
	}
	text[len(text)-1] = ']'
	return c.giveJSON(index, text)
}

func (c *calls) giveJSON(index int, text []byte) error {
	s := scanner{text: text}
	if err := c.give(&s, index); err != nil {
		s.fail(err)
	}
	if broken := checkSyntax(text); broken != nil {
		return invalid("input %q takes JSON such as %s: %v", c.v.Inputs[index].Name, ExampleValue(c.schema(index)), broken)
	}
	return s.finish()
}

// spell adds a field as the one JSON value that it stands for.
func (c *calls) spell(buf []byte, field Field, whole *spec.Schema) ([]byte, error) {
	schema := whole.NotNull()
	switch {
	case field.JSON:
		return append(buf, field.Content...), checkSyntax(field.Content)
	case schema.Format == spec.FormatBinary:
		return field.appendJSON(buf), nil
	}
	text, err := charset.Decode(field.Content)
	if err != nil || !utf8.Valid(text) {
		return nil, invalid("input %q: it is not UTF-8 text", field.Name)
	}
	trimmed := bytes.TrimSpace(text)
	switch word := strings.ToLower(string(trimmed[:min(len(trimmed), maxEcho)])); {
	case isText(schema):
	case schema.Type == "boolean" && (word == "true" || word == "on" || word == "yes" || word == "1"):
		return append(buf, "true"...), nil
	case schema.Type == "boolean" && (word == "false" || word == "off" || word == "no" || word == "0"):
		return append(buf, "false"...), nil
	case schema.Type == "object" || schema.Type == "array" || schema.Ref != "":
		if err := checkSyntax(trimmed); err != nil {
			return nil, invalid("input %q takes JSON such as %s: %v", field.Name, ExampleValue(schema), err)
		}
		return append(buf, trimmed...), nil
	case checkSyntax(trimmed) == nil && (schema.Type != "" || c.checker.check(&scanner{text: trimmed}, whole) == nil):
		return append(buf, trimmed...), nil
	}
	return appendString(buf, text), nil
}
