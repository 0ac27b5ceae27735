package codec

import (
	"bytes"
	"regexp"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const urlEncoded = "application/x-www-form-urlencoded"

var formField = regexp.MustCompile(`^([\w.-]+)=`)

// refuseForm keeps a URL-encoded form from being taken for a raw file, in which a model would read "text=hello+world".
// The type alone does not show one, since curl gives it to every body. For the same reason a form cannot be decoded
// instead: `curl -d text=1+1` escapes nothing, so the + may or may not be a space.
func refuseForm(v *spec.Version, media string, body []byte) error {
	if media != urlEncoded {
		return nil
	}
	for field := range bytes.SplitSeq(body, []byte("&")) {
		name := formField.FindSubmatch(field)
		if name == nil {
			return nil
		}
		if inputIndex(v, name[1]) >= 0 {
			return invalid("the body is a URL-encoded form with the field %q; send JSON or a multipart form (curl -F), "+
				"or use the type %s if it is a raw file", name[1], octetStream)
		}
	}
	return nil
}
