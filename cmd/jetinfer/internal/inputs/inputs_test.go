package inputs_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/inputs"
	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// read returns the inputs as JSON, or else the error, and then the warnings.
func read(t *testing.T, r inputs.Reader, words ...string) (string, string) {
	t.Chdir(t.TempDir())
	t.Setenv("HOME", filepath.Join(t.TempDir(), "home"))
	require.NoError(t, os.CopyFS(os.Getenv("HOME"), fstest.MapFS{"a b.txt": {Data: []byte("at home")}}))
	require.NoError(t, os.CopyFS(".", fstest.MapFS{
		"stdin": {Data: []byte("piped")}, "cat.png": {Data: []byte("\x89\x00")}, "x.json": {Data: []byte("\xef\xbb\xbf[3, 4]\r\n")},
		"wide.md": {Data: []byte("\xff\xfeP\x00\x59\x01")}, "czech.txt": {Data: []byte("a\nP\xf8")}, "czech.json": {Data: []byte("{\"text\": \"P\xf8\"}")},
	}))
	stdin, err := os.Open("stdin")
	require.NoError(t, err)
	defer stdin.Close()
	var warnings strings.Builder
	r.Stdin, r.Warnings, r.MaxSize = stdin, &warnings, 32
	call, err := r.Read(t.Context(), &spec.Version{Model: "m", Inputs: []tensor.Info{
		{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}},
		{Name: "x", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}, Optional: true},
	}}, words)
	if err != nil {
		return err.Error(), warnings.String()
	}
	answer, err := codec.EncodeAnswer(nil, codec.Call{}, "m", 1, call.Inputs)
	require.NoError(t, err)
	return strings.TrimSuffix(strings.TrimPrefix(string(answer.Body), `{"model":"m","version":1,"outputs":{`), "}}"), warnings.String()
}

func TestValues(t *testing.T) {
	for want, words := range map[string][]string{
		`"text":["17"],"x":[[1,2]]`:          {"x=[1,2]", "text=17"},
		`"text":["a=b",""]`:                  {"text=a=b", "text="},
		`"text":["@me","you"]`:               {`text=["@me", "you"]`},
		`"text":["[1]"]`:                     {"text=[1]"},
		`"text":[{"b64":"iQA="},"at home"]`:  {"text=@cat.png", "text=@~/a b.txt"},
		`"text":["piped"],"x":[[1,2],[3,4]]`: {"x=[1,2]", "text=@-", "x=@x.json"},
		`"text":["piped"]`:                   nil,
		`"text":["is 1+1=2?"]`:               {"is 1+1=2?"},
		`"x":[[5,6]]`:                        {`{"x": [5, 6]}`},
	} {
		got, warnings := read(t, inputs.Reader{}, words...)
		require.Equal(t, want, got)
		require.Empty(t, warnings)
	}
}

func TestMistakes(t *testing.T) {
	for want, words := range map[string][]string{
		`no input "txet"; did you mean "text"?`: {"txet=hello"},
		`"2]" is not NAME=VALUE; put quotes`:    {"x=[1,", "2]"},
		`input "x", which takes JSON such as`:   {"x=1,2"},
		"open dog.png: no such file":            {"text=@dog.png"},
		"is a directory":                        {"text=@."},
		"only one value":                        {"text=@-", "x=@-"},
		"larger than 32 bytes":                  {"text=" + strings.Repeat("a", 30), "x=[1,2]"},
	} {
		got, _ := read(t, inputs.Reader{}, words...)
		require.Contains(t, got, want)
	}
}

func TestTextFilesAreSentAsUTF8(t *testing.T) {
	czech, err := charset.Lookup("windows-1250")
	require.NoError(t, err)
	const refusal = "@czech.txt: line 2 is not UTF-8 text; save the file as UTF-8, or name its encoding with --encoding"
	for _, c := range []struct {
		reader     inputs.Reader
		word, want string
	}{
		{inputs.Reader{}, "text=@wide.md", `"text":["Př"]`},
		{inputs.Reader{}, "@wide.md", `"text":["Př"]`},
		{inputs.Reader{}, "text=@czech.txt", refusal},
		{inputs.Reader{}, "@czech.txt", refusal},
		{inputs.Reader{Encoding: czech}, "text=@czech.txt", `"text":["a\nPř"]`},
		{inputs.Reader{Encoding: czech}, "@czech.json", `"text":["Př"]`},
		{inputs.Reader{Encoding: czech}, "text=Př", `"text":["Př"]`},
		{inputs.Reader{Raw: true}, "@wide.md", `"text":[{"b64":"//5QAFkB"}]`},
	} {
		got, _ := read(t, c.reader, c.word)
		require.Contains(t, got, c.want, c.word)
	}
}

func TestTextThatLooksLikeSomethingElse(t *testing.T) {
	got, warnings := read(t, inputs.Reader{}, "text=cat.png")
	require.Equal(t, `"text":["cat.png"]`, got)
	require.Contains(t, warnings, "put @ before it")

	got, _ = read(t, inputs.Reader{Raw: true}, "text=a")
	require.Equal(t, `"text":["text=a"]`, got)

	got, _ = read(t, inputs.Reader{}, "txet=hello")
	require.Contains(t, got, `did you mean "text"?`)
}
