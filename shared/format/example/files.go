package example

import (
	"bytes"
	"encoding/base64"
	"image"
	"image/jpeg"
	"image/png"
	"mime"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// silence is a WAV file with two samples of 16 bits at 16 kHz.
const silence = "RIFF\x28\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x80\x3e\x00\x00\x00\x7d\x00\x00\x02\x00\x10\x00" +
	"data\x04\x00\x00\x00\x00\x00\x00\x00"

// file makes up a small file of a media type: a white picture, silence or a word.
func file(contentType string) string {
	var content bytes.Buffer
	picture := image.NewRGBA(image.Rect(0, 0, 8, 8))
	copy(picture.Pix, bytes.Repeat([]byte{0xff}, len(picture.Pix)))
	media, _, _ := mime.ParseMediaType(contentType) // What is no media type is as good as none.
	switch media {
	case "image/*", "image/png":
		_ = png.Encode(&content, picture) // Neither encoder fails on a buffer.
	case "image/jpeg":
		_ = jpeg.Encode(&content, picture, nil)
	case "audio/*", "audio/wav", "audio/x-wav":
		content.WriteString(silence)
	case "", spec.ContentAny, "application/octet-stream", "text/*", "text/plain":
		content.WriteString(word)
	default:
		return ""
	}
	return `{"b64":"` + base64.StdEncoding.EncodeToString(content.Bytes()) + `"}`
}
