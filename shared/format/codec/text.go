package codec

import (
	"bytes"

	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	textPlain     = "text/plain"
	unmarkedUTF16 = "the body is UTF-16 without a byte order mark; save it as UTF-8"
)

// IsText reports whether a file for this input is text, which is sent as UTF-8, rather than bytes to pass on as they are.
// The input's content type decides, or else whether the file's sender calls it text.
func IsText(info *tensor.Info, calledText bool) bool {
	return mediaType(info.ContentType) == textPlain || calledText && !isBinary(info)
}

// IsTextBody is IsText for a file that is a whole body.
func IsTextBody(v *spec.Version, calledText bool) bool {
	if file, takesFile := fileInput(v); takesFile {
		return IsText(file, calledText)
	}
	return calledText
}

// fileContent is the element that a raw file or a multipart field of this media type becomes.
func fileContent(info *tensor.Info, media string, content []byte) ([]byte, error) {
	if !IsText(info, media == textPlain) {
		return content, nil
	}
	text, err := charset.Decode(content)
	if err != nil {
		return nil, invalid("input %q: %v; save it as UTF-8", info.Name, err)
	}
	return text, nil
}

// isUnmarkedUTF16 reports whether text starts as a JSON request with a NUL beside each character.
// Such a body is refused, because as a raw file it would get an answer to something that its sender did not ask.
func isUnmarkedUTF16(text []byte) bool {
	head := text[:min(len(text), maxEcho)]
	if len(head) < 4 || head[0] != 0 && head[1] != 0 {
		return false
	}
	s := scanner{text: bytes.ReplaceAll(head, []byte{0}, nil)}
	inArray := s.word("[")
	inObject := s.word("{")
	return (inArray || inObject) && s.peek() == '"'
}
