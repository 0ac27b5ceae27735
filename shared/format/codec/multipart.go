package codec

import (
	"bytes"
	"io"
	"mime"
	"mime/multipart"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func readMultipart(v *spec.Version, contentType string, body []byte) ([]tensor.Tensor, error) {
	fields, err := readFields(v, contentType, body)
	if err != nil {
		return nil, err
	}
	inputs := make([]tensor.Tensor, 0, len(fields))
	for i, parts := range fields {
		if len(parts) == 0 {
			continue
		}
		input, err := fieldTensor(&v.Inputs[i], parts)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, input)
	}
	return inputs, nil
}

// readFields returns the contents of the parts for each input of the signature.
func readFields(v *spec.Version, contentType string, body []byte) ([][][]byte, error) {
	_, parameters, err := mime.ParseMediaType(contentType)
	if err != nil || parameters["boundary"] == "" {
		return nil, invalid("the type %s needs a boundary; let the HTTP client set the Content-Type header itself", formData)
	}
	reader := multipart.NewReader(bytes.NewReader(body), parameters["boundary"])
	fields := make([][][]byte, len(v.Inputs))
	for n := 0; ; n++ {
		part, err := reader.NextPart()
		if err == io.EOF { //nolint:errorlint // A wrapped EOF means that the form was cut short.
			return fields, checkClosed(body, parameters["boundary"])
		}
		if err != nil {
			return nil, invalid("part %d of the multipart form cannot be read: %s", n, clip([]byte(err.Error())))
		}
		content, err := io.ReadAll(part)
		if err != nil {
			return nil, invalid("part %d of the multipart form cannot be read: %v", n, err)
		}
		name := []byte(part.FormName())
		index := inputIndex(v, name)
		if index < 0 {
			return nil, invalid("multipart field: %v", unknownInput(v, name))
		}
		content, err = fileContent(&v.Inputs[index], mediaType(part.Header.Get("Content-Type")), content)
		if err != nil {
			return nil, err
		}
		if len(content) > 0 || !leftBlank(&v.Inputs[index], part) {
			fields[index] = append(fields[index], content)
		}
	}
}

// checkClosed catches a form that ends in a part's headers, which the multipart reader takes for a clean end.
func checkClosed(body []byte, boundary string) error {
	if bytes.LastIndex(body, []byte("--"+boundary+"--")) < 0 {
		return invalid("the multipart form is cut short: its closing boundary is missing")
	}
	return nil
}

// leftBlank reports whether an empty part is what a browser sends for a control
// that was not filled in. An empty text for BYTES is a value.
func leftBlank(info *tensor.Info, part *multipart.Part) bool {
	if info.Datatype != tensor.Bytes {
		return info.Optional
	}
	_, parameters, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	filename, isFile := parameters["filename"]
	return err == nil && isFile && filename == ""
}

func fieldTensor(info *tensor.Info, parts [][]byte) (tensor.Tensor, error) {
	if info.Datatype == tensor.Bytes {
		if len(parts) == 1 {
			return fileTensor(info, parts[0]), nil
		}
		return tensor.NewBytes(info.Name, fitRows(info, tensor.Shape{len(parts)}), parts), nil
	}
	a := newArray(info.Name, info.Datatype)
	for _, part := range parts {
		s := scanner{text: charset.Convert(part)}
		if len(parts) == 1 {
			a.readAll(&s)
		} else {
			a.readRow(&s)
		}
		if err := s.finish(); err != nil {
			return tensor.Tensor{}, invalid("multipart field %q, which takes JSON such as %s: %v",
				info.Name, exampleValue(info.Datatype, info.Shape), err)
		}
	}
	if len(parts) == 1 {
		return a.tensor(fitShape(info, a.shape())), nil
	}
	return a.tensor(fitRows(info, a.shape())), nil
}
