// Package tokenize is the operation that turns text into token ids. It hosts Hugging
// Face's own tokenizers package, so that the ids are those a model was trained on.
package tokenize

import (
	"context"
	_ "embed" // for the model class
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/python"
)

// requirement is the last release that runs on Python 3.10.
const requirement = "tokenizers==0.23.3"

//go:embed tokenize_model.py
var source string

// Load starts one instance of the operation for the tokenizer file in dir. ctx bounds only the load.
func Load(ctx context.Context, v *spec.Version, options *spec.TokenizeOptions, dir string, log *slog.Logger) (infer.Runner, error) {
	parameters, err := infer.NewParameters(map[string]any{"tokenizer": options.Tokenizer, "max_length": options.MaxLength})
	if err != nil {
		return nil, err
	}
	builtin := python.Builtin{Source: source, Packages: []string{requirement}, Parameters: parameters}
	instance, err := python.LoadBuiltin(ctx, v, builtin, dir, log)
	if err != nil {
		return nil, err
	}
	return instance, nil
}
