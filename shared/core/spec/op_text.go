package spec

import (
	"cmp"
	"encoding/json"
	"io/fs"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	defaultTokenizer = "tokenizer.json"
	defaultMaxLength = 512
	maxMaxLength     = 1 << 24
	poolBatchRows    = 256
)

// TokenizeOptions configures the operation that turns texts into token ids.
type TokenizeOptions struct {
	// Tokenizer is a Hugging Face tokenizer.json in the model's folder.
	Tokenizer string `json:"tokenizer"`
	// MaxLength is the most tokens of a row, special ones included. Longer texts are cut, or refused if the parameter truncate is false.
	MaxLength int `json:"max_length"`
}

// Complete implements Operation.
func (o *TokenizeOptions) Complete(v *Version, files fs.FS) error {
	o.Tokenizer = cmp.Or(o.Tokenizer, defaultTokenizer)
	if err := fileOption("tokenizer", &o.Tokenizer, files); err != nil {
		return err
	}
	if err := countOption("max_length", &o.MaxLength, defaultMaxLength, maxMaxLength); err != nil {
		return err
	}
	// Requests never merge: each is padded to its own longest text, and one text may face many pairs.
	v.Batch, v.Instances = nil, 1
	return setSignature(v, "tokenize", []tensor.Info{
		acceptInput(v, tensor.Info{Name: "text", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}}),
		acceptInput(v, tensor.Info{Name: "text_pair", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}, Optional: true}),
	}, []tensor.Info{
		{Name: "input_ids", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}},
		{Name: "attention_mask", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}},
		{Name: "token_type_ids", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}},
	})
}

// Parameters are those that the operation reads, or that tell a route what it does, with their defaults.
func (o *TokenizeOptions) Parameters() map[string]any {
	return map[string]any{"truncate": true, "max_length": json.Number(strconv.Itoa(o.MaxLength))}
}

// PoolMode says how the vectors of a text's tokens become one.
type PoolMode string

// The pooling modes.
const (
	// PoolMean averages the tokens that the attention mask keeps.
	PoolMean PoolMode = "mean"
	// PoolCLS takes the first token that the attention mask keeps.
	PoolCLS PoolMode = "cls"
)

// PoolOptions configures the operation that makes one embedding of each text's token vectors.
type PoolOptions struct {
	Mode PoolMode `json:"mode"`
	// Normalize scales each embedding to length 1, unless a request has the parameter normalize set to false.
	Normalize bool `json:"normalize,omitempty"`
}

// Parameters are those that the operation reads, with their defaults.
func (o *PoolOptions) Parameters() map[string]any { return map[string]any{"normalize": o.Normalize} }

// Complete implements Operation.
func (o *PoolOptions) Complete(v *Version, _ fs.FS) error {
	if err := chooseOption("mode", &o.Mode, PoolMean, PoolCLS); err != nil {
		return err
	}
	hidden := acceptInput(v, tensor.Info{Name: "hidden", Datatype: tensor.FP32, Shape: tensor.Shape{-1, -1, -1}}, tensor.FP16, tensor.FP64)
	mask := acceptInput(v, tensor.Info{Name: "attention_mask", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}})
	// A width that is declared on either side holds for both.
	if embedding, _ := tensor.FindInfo(v.Outputs, "embedding"); len(embedding.Shape) == 2 && hidden.Shape[2] == -1 {
		hidden.Shape[2] = embedding.Shape[1]
	}
	v.Batch, v.Instances = &Batch{MaxRows: poolBatchRows}, 1
	return setSignature(v, "pool", []tensor.Info{hidden, mask},
		[]tensor.Info{{Name: "embedding", Datatype: tensor.FP32, Shape: tensor.Shape{-1, hidden.Shape[2]}}})
}
