package table

import (
	"math"
	"regexp"
	"strconv"
	"strings"

	"github.com/tidwall/gjson"
)

// gjson passes over NaN and Infinity, and takes the next token for the value. So they go
// through it as 0N and 0I, which it cuts out as numbers and which no valid JSON has.
var (
	stringOrWord    = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|NaN|Infinity`)
	stringOrStandIn = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|0N|0I`)
	counterparts    = map[string]string{"NaN": "0N", "Infinity": "0I", "0N": "NaN", "0I": "Infinity"}
)

func exchange(tokens *regexp.Regexp, text, one, other string) string {
	if !strings.Contains(text, one) && !strings.Contains(text, other) {
		return text
	}
	return tokens.ReplaceAllStringFunc(text, func(token string) string {
		if counterpart, ok := counterparts[token]; ok {
			return counterpart
		}
		return token
	})
}

// ParseJSON takes text that has passed CheckJSON. Read the result and its parts with RawJSON and Float, not with their own Raw and Float.
func ParseJSON(text string) gjson.Result {
	return gjson.Parse(exchange(stringOrWord, text, "NaN", "Infinity"))
}

// RawJSON returns a value as it was written.
func RawJSON(value gjson.Result) string { return exchange(stringOrStandIn, value.Raw, "0N", "0I") }

// Float returns the number of that many bits which is nearest to a value.
func Float(value gjson.Result, bits int) float64 {
	if value.Raw == "0N" {
		return math.NaN()
	}
	number, _ := strconv.ParseFloat(RawJSON(value), bits) // One that is too large gives an infinity.
	return number
}
