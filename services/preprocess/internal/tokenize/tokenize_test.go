package tokenize_test

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/services/preprocess/internal/tokenize"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/runtime/pyenv"
)

func tryLoad(t *testing.T, file string, maxLength int) (infer.Runner, error) {
	t.Helper()
	v := &spec.Version{Model: "tokens", Number: 1}
	for _, name := range []string{"input_ids", "attention_mask", "token_type_ids"} {
		v.Outputs = append(v.Outputs, tensor.Info{Name: name, Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}})
	}
	options := &spec.TokenizeOptions{Tokenizer: file, MaxLength: maxLength}
	return tokenize.Load(t.Context(), v, options, "testdata", slog.New(slog.NewTextHandler(t.Output(), nil)))
}

func load(t *testing.T, file string, maxLength int) infer.Runner {
	t.Helper()
	runner, err := tryLoad(t, file, maxLength)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, runner.Close()) })
	return runner
}

func batch(texts, pairs []string) infer.Batch {
	inputs := []tensor.Tensor{tensor.NewBytes("text", tensor.Shape{len(texts)}, texts)}
	if pairs != nil {
		inputs = append(inputs, tensor.NewBytes("text_pair", tensor.Shape{len(pairs)}, pairs))
	}
	return infer.Batch{Inputs: inputs}
}

func TestIDsAreThoseOfTheTokenizersPackage(t *testing.T) { checkExpectedIDs(t) }

func TestOwnInterpreterMayHaveTheNewerPackage(t *testing.T) {
	packages := []string{`tokenizers==1.0.0; python_version >= "3.11"`, `tokenizers==0.22.2; python_version < "3.11"`}
	python, err := pyenv.Interpreter(t.Context(), pyenv.Requirements{Packages: packages}, slog.New(slog.DiscardHandler))
	require.NoError(t, err)
	t.Setenv("JETINFER_PYTHON", python)
	checkExpectedIDs(t)
	checkTruncationCanBeRefused(t)
}

func TestTruncationCanBeRefused(t *testing.T) { checkTruncationCanBeRefused(t) }

func checkTruncationCanBeRefused(t *testing.T) {
	runner := load(t, "wordpiece.json", 6)
	whole := func(texts, pairs []string) error {
		request := batch(texts, pairs)
		request.Parameters = `{"truncate":false}`
		_, err := runner.Run(t.Context(), request)
		return err
	}
	require.NoError(t, whole([]string{"a", "a a a a"}, nil), "a row may fill max_length")
	require.NoError(t, whole([]string{"a"}, []string{"a a"}))
	err := whole([]string{"a", "a a a a a"}, nil)
	require.True(t, infer.HasCode(err, infer.InvalidInput), err)
	require.ErrorContains(t, err, "row 1 has 7 tokens, and the model takes 6")
	require.ErrorContains(t, whole([]string{"a"}, []string{"a", "a a a a a a a a a"}), "row 1 has 13 tokens")

	outputs, err := runner.Run(t.Context(), batch([]string{"a", "a a a a a"}, nil))
	require.NoError(t, err)
	require.Equal(t, infer.Usage{InputTokens: 3 + 6}, (&spec.Version{Op: "tokenize"}).Usage(outputs))
}

func checkExpectedIDs(t *testing.T) {
	var suites []struct {
		Tokenizer string
		MaxLength int `json:"max_length"`
		Cases     []struct {
			Name     string
			Text     []string
			TextPair []string `json:"text_pair"`
			Outputs  map[string][][]int64
		}
	}
	text, err := os.ReadFile("testdata/expected.json")
	require.NoError(t, err)
	require.NoError(t, json.Unmarshal(text, &suites))
	require.NotEmpty(t, suites)
	for _, suite := range suites {
		t.Run(fmt.Sprint(suite.Tokenizer, "/", suite.MaxLength), func(t *testing.T) {
			runner := load(t, suite.Tokenizer, suite.MaxLength)
			for _, c := range suite.Cases {
				outputs, err := runner.Run(t.Context(), batch(c.Text, c.TextPair))
				require.NoError(t, err, c.Name)
				require.Len(t, outputs, len(c.Outputs))
				for _, output := range outputs {
					rows := slices.Collect(slices.Chunk(tensor.Values[int64](output), output.Shape[1]))
					require.Equal(t, c.Outputs[output.Name], rows, "%s of %s", output.Name, c.Name)
				}
			}
		})
	}
}

func TestEdgesOfARequest(t *testing.T) {
	runner := load(t, "wordpiece.json", 16)
	long := strings.Repeat("dog ", 50_000)
	for name, c := range map[string]struct {
		batch   infer.Batch
		shape   tensor.Shape
		refusal string
	}{
		"no rows":        {batch: batch(nil, nil), shape: tensor.Shape{0, 0}},
		"no pairs":       {batch: batch([]string{"a"}, []string{}), shape: tensor.Shape{0, 0}},
		"two long texts": {batch: batch([]string{long}, []string{long + "a"}), shape: tensor.Shape{1, 16}},
		"counts differ":  {batch: batch([]string{"a", "b"}, []string{"c"}), refusal: `"text" has 2 elements and "text_pair" has 1`},
		"not UTF-8":      {batch: batch([]string{"a"}, []string{"b", "c\xff"}), refusal: `"text_pair" element 1 is not UTF-8`},
		"huge repeat":    {batch: batch([]string{long}, make([]string, 2000)), refusal: "400000000 characters"},
	} {
		t.Run(name, func(t *testing.T) {
			outputs, err := runner.Run(t.Context(), c.batch)
			if c.refusal != "" {
				require.ErrorContains(t, err, c.refusal)
				require.True(t, infer.HasCode(err, infer.InvalidInput))
				return
			}
			require.NoError(t, err)
			require.Equal(t, c.shape, outputs[0].Shape)
		})
	}
}

func TestLoadErrors(t *testing.T) {
	_, err := tryLoad(t, "expected.json", 16)
	require.ErrorContains(t, err, "cannot read expected.json as a Hugging Face tokenizer.json")
	_, err = tryLoad(t, "wordpiece.json", 2)
	require.ErrorContains(t, err, "max_length is 2, which leaves no room beside 2 special tokens")
}
