package openai

import "unicode"

// longestToken is more bytes than almost any token has.
const longestToken = 32

// lengthBound keeps the answer of a model that takes no max_tokens to about that length. Its tokenizer is unknown, so this
// counts what is sure to take a token: each word, and each longestToken bytes of a longer one. An answer within the bound is not cut.
type lengthBound struct {
	most, counted int64
	// run is the bytes since the last token was counted.
	run    int
	inWord bool
}

// pass returns the part of the next piece that is within the bound, and whether more followed. reported is the model's own count before it.
func (b *lengthBound) pass(piece string, reported int64) (text string, cut bool) {
	if b.most == 0 {
		return piece, false
	}
	if reported >= b.most {
		return "", piece != ""
	}
	start := -b.run
	for at, letter := range piece {
		word := !unicode.IsSpace(letter)
		if word && !b.inWord || at-start >= longestToken {
			if b.counted == b.most {
				return piece[:at], true
			}
			b.counted, start = b.counted+1, at
		}
		b.inWord = word
	}
	b.run = len(piece) - start
	return piece, false
}
