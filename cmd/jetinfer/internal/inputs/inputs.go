// Package inputs reads a request from the words of a command line: either one
// body, as over HTTP, or a NAME=VALUE for each input.
package inputs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/suggest"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// assignment matches a word that looks like NAME=VALUE, whether or not the model has such an input.
var assignment = regexp.MustCompile(`^[\pL_][\pL\pN_.:-]*=`)

// Reader reads one request.
type Reader struct {
	// Stdin is what "-" stands for.
	Stdin *os.File
	// Warnings gets a line for each word that is probably not what was meant.
	Warnings io.Writer
	// MaxSize bounds all values together.
	MaxSize int64
	// Raw takes the one word as a raw file, whatever it looks like.
	Raw bool
	// Encoding is that of text files. If it has a name, every file is text unless its input says otherwise.
	Encoding charset.Encoding

	size      int64
	usedStdin bool
}

// Read returns a call that has yet to pass the version's CheckRequest.
func (r *Reader) Read(ctx context.Context, v *spec.Version, words []string) (codec.Call, error) {
	switch {
	case len(words) == 0 && piped(r.Stdin):
		return r.readBody(ctx, v, "-")
	case len(words) == 0 && slices.ContainsFunc(v.Inputs, func(info tensor.Info) bool { return !info.Optional }):
		return codec.Call{}, invalid("there is no body; %s takes %s. Give NAME=VALUE for each, JSON or @FILE after the model's name, or pipe it in",
			v.Model, tensor.Names(v.Inputs))
	case len(words) == 1 && (r.Raw || !isNamed(v, words[0])):
		return r.readBody(ctx, v, words[0])
	case r.Raw:
		return codec.Call{}, invalid("--raw takes one body, but there are %d", len(words))
	default:
		return r.readNamed(ctx, v, words)
	}
}

func piped(file *os.File) bool {
	info, err := file.Stat()
	return err == nil && info.Mode()&os.ModeCharDevice == 0
}

func isNamed(v *spec.Version, word string) bool {
	name, _, assigns := strings.Cut(word, "=")
	_, known := tensor.FindInfo(v.Inputs, name)
	return known && assigns || assignment.MatchString(word)
}

func (r *Reader) readBody(ctx context.Context, v *spec.Version, word string) (codec.Call, error) {
	if word == "-" {
		word = "@-"
	}
	body, err := r.readValue(ctx, word, func(calledText bool) bool { return !r.Raw && codec.IsTextBody(v, calledText) })
	if err != nil {
		return codec.Call{}, err
	}
	var contentType string
	if r.Raw {
		contentType = "application/octet-stream"
	}
	call, err := codec.Decode(v, contentType, body)
	if path, isFile := strings.CutPrefix(word, "@"); isFile && err == nil && call.Raw != "" {
		// The model may go by the file's suffix.
		return codec.DecodeFields(v, []codec.Field{{Name: call.Raw, Content: body, Filename: filepath.Base(path)}})
	}
	return call, err
}

func (r *Reader) readNamed(ctx context.Context, v *spec.Version, words []string) (codec.Call, error) {
	values := map[string][]string{}
	for _, word := range words {
		name, value, ok := strings.Cut(word, "=")
		if !ok {
			return codec.Call{}, invalid("%.40q is not NAME=VALUE; put quotes around a value that has spaces, as in 'x=[1, 2]'", word)
		}
		if _, known := tensor.FindInfo(v.Inputs, name); !known {
			return codec.Call{}, invalid("model %q has no input %.40q; %s", v.Model, name, suggest.Hint(name, tensor.NameList(v.Inputs)))
		}
		values[name] = append(values[name], value)
	}
	if v.Typed != nil {
		return r.readTyped(ctx, v, values)
	}
	call := codec.Call{Form: codec.Predict, OutputInfos: v.Outputs}
	for _, info := range v.Inputs {
		if len(values[info.Name]) == 0 {
			continue
		}
		part, err := r.readInput(ctx, v, info, values[info.Name])
		if err != nil {
			return codec.Call{}, err
		}
		call.Inputs = append(call.Inputs, part.Inputs...)
	}
	return call, nil
}

// readTyped reads the values as the fields of a form, so that they mean what they would in `curl -F`.
func (r *Reader) readTyped(ctx context.Context, v *spec.Version, values map[string][]string) (codec.Call, error) {
	var fields []codec.Field
	for _, info := range v.Inputs {
		for _, value := range values[info.Name] {
			content, err := r.readValue(ctx, value, func(bool) bool { return codec.IsText(&info, false) })
			if err != nil {
				return codec.Call{}, err
			}
			field := codec.Field{Name: info.Name, Content: content}
			if path, isFile := strings.CutPrefix(value, "@"); isFile {
				field.Filename = filepath.Base(path)
			}
			fields = append(fields, field)
		}
	}
	return codec.DecodeFields(v, fields)
}

// readInput hands the values to the codec as a form, so that they mean what they would in `curl -F`.
// Only an array of texts, which a form cannot hold, goes as JSON.
func (r *Reader) readInput(ctx context.Context, v *spec.Version, info tensor.Info, values []string) (codec.Call, error) {
	if info.Datatype == tensor.Bytes && len(values) == 1 && isTextArray(values[0]) {
		name, _ := json.Marshal(info.Name) // A string always encodes.
		return codec.DecodePredict(v, "application/json", fmt.Appendf(nil, "{%s:%s}", name, values[0]))
	}
	var body bytes.Buffer
	form := multipart.NewWriter(&body)
	for _, value := range values {
		content, err := r.readValue(ctx, value, func(calledText bool) bool { return codec.IsText(&info, calledText) })
		if err != nil {
			return codec.Call{}, err
		}
		field, err := form.CreateFormField(info.Name)
		if err == nil {
			_, err = field.Write(content)
		}
		if err != nil {
			return codec.Call{}, err
		}
	}
	if err := form.Close(); err != nil {
		return codec.Call{}, err
	}
	call, err := codec.DecodePredict(v, form.FormDataContentType(), body.Bytes())
	if err != nil {
		return call, infer.Errorf(infer.AsError(err).Code, "%s", strings.Replace(err.Error(), "multipart field", "input", 1))
	}
	return call, nil
}

func isTextArray(value string) bool {
	first := strings.TrimLeft(value, "[ ")
	return strings.HasPrefix(value, "[") && (strings.HasPrefix(first, `"`) || strings.HasPrefix(first, "]")) && json.Valid([]byte(value))
}

// readValue gives a file as UTF-8 if it is text. isText decides that, and is told whether the file's name,
// its byte order mark or --encoding calls it text.
func (r *Reader) readValue(ctx context.Context, value string, isText func(calledText bool) bool) ([]byte, error) {
	var content bytes.Buffer
	if err := r.copyValue(ctx, &content, value); err != nil {
		return nil, err
	}
	path, isFile := strings.CutPrefix(value, "@")
	calledText := strings.EqualFold(filepath.Ext(path), ".txt") || charset.Marked(content.Bytes()) || r.Encoding.Name() != ""
	if !isFile || !isText(calledText) {
		return content.Bytes(), nil
	}
	text, err := r.Encoding.Decode(content.Bytes())
	if err != nil {
		return nil, invalid("%s: %v; %s", value, err, charset.FlagAdvice)
	}
	return text, nil
}

// copyValue writes a text as it is, the content of an @FILE, or for @- standard input.
func (r *Reader) copyValue(ctx context.Context, to io.Writer, value string) error {
	// Nothing interrupts opening or reading a pipe, so a signal leaves that behind.
	copied := make(chan error, 1)
	go func() { copied <- r.copyBlocking(to, value) }()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-copied:
		return err
	}
}

func (r *Reader) copyBlocking(to io.Writer, value string) error {
	source, err := r.open(value)
	if err != nil {
		return invalid("reading the input: %v", err)
	}
	defer source.Close()
	size, err := io.Copy(to, io.LimitReader(source, r.MaxSize-r.size+1))
	if err != nil {
		return invalid("reading the input: %v", err)
	}
	r.size += size
	if r.size > r.MaxSize {
		return infer.Errorf(infer.TooLarge, "the body is larger than %v; raise --max-request-size", spec.Size(r.MaxSize))
	}
	return nil
}

func (r *Reader) open(value string) (io.ReadCloser, error) {
	path, isFile := strings.CutPrefix(value, "@")
	switch {
	case !isFile:
		if info, err := os.Stat(value); err == nil && info.Mode().IsRegular() {
			fmt.Fprintf(r.Warnings, "%q is sent as text; put @ before it to send the file\n", value)
		}
		return io.NopCloser(strings.NewReader(value)), nil
	case path != "-":
		// A shell leaves the ~ in @~/cat.jpg alone.
		if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
			path = home + path[1:]
		}
		return os.Open(path)
	case r.usedStdin:
		return nil, errors.New("only one value can come from standard input")
	default:
		r.usedStdin = true
		return io.NopCloser(r.Stdin), nil
	}
}

func invalid(format string, args ...any) error {
	return infer.Errorf(infer.InvalidInput, format, args...)
}
