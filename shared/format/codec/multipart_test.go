package codec_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

const formType = "multipart/form-data; boundary=Edge"

func field(name, content string) string {
	return "--Edge\r\nContent-Disposition: form-data; name=\"" + name + "\"\r\n\r\n" + content + "\r\n"
}

func file(name, filename, content string) string {
	return field(name+`"; filename="`+filename, content)
}

func form(parts ...string) []byte { return []byte(strings.Join(parts, "") + "--Edge--\r\n") }

func TestMultipart(t *testing.T) {
	call, err := codec.Decode(tableModel(), formType,
		form(file("city", "a.png", "\x89PNG\r\n"), field("age", "30"), file("x", "x.json", "\ufeff[[1, 2], [3, 4]]\r\n")))
	require.NoError(t, err)
	requireInputs(t, call, tensor.New("age", tensor.Shape{1, 1}, []int64{30}),
		texts("city", tensor.Shape{1}, "\x89PNG\r\n"), floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4))
}

func TestRepeatedFieldsAreRows(t *testing.T) {
	call, err := codec.Decode(tableModel(), formType, form(
		field("age", "1"), field("city", `["a"]`), field("x", "[1, 2]"),
		field("age", "2"), field("city", ""), field("x", "[3, 4]")))
	require.NoError(t, err)
	requireInputs(t, call, tensor.New("age", tensor.Shape{2, 1}, []int64{1, 2}),
		texts("city", tensor.Shape{2}, `["a"]`, ""), floats("x", tensor.Shape{2, 2}, 1, 2, 3, 4))
}

func TestBlankControlsAreLeftOut(t *testing.T) {
	call, err := codec.Decode(tableModel(), formType, form(field("age", "1"), file("city", "", ""), field("x", "")))
	require.NoError(t, err)
	requireInputs(t, call, tensor.New("age", tensor.Shape{1, 1}, []int64{1}))
}

func TestBadForms(t *testing.T) {
	for body, message := range map[string]string{
		string(form(field("file", "a"))):                     `has no input "file"; it has "age", "city", "x"`,
		string(form(field("x", "1,2"))):                      `field "x", which takes JSON such as [[0.5, 0.5]]: invalid JSON at line 1, column 2`,
		string(form(field("x", "[1,2]"), field("x", "[3]"))): `at [1]: this array has length 1`,
		field("city", "a"):                                   `part 0 of the multipart form cannot be read`,
		field("city", "a") + "--Edge\r\n":                    `cut short`,
		`{"age": 1}`:                                         `part 0 of the multipart form cannot be read`,
	} {
		_, err := codec.Decode(tableModel(), formType, []byte(body))
		requireError(t, err, infer.InvalidInput, message)
	}
	_, err := codec.Decode(tableModel(), "multipart/form-data", form(field("age", "1")))
	requireError(t, err, infer.InvalidInput, "needs a boundary")
}
