package table

import (
	"cmp"
	"fmt"
	"strings"
)

// Decimal is the mark between the whole part of a number and its fraction.
type Decimal byte

// The decimal marks.
const (
	Point Decimal = '.'
	Comma Decimal = ','
)

// ParseDecimal reads the value of --decimal. Empty text gives 0, which leaves it to the file.
func ParseDecimal(text string) (Decimal, error) {
	switch text {
	case "":
		return 0, nil
	case "point", ".":
		return Point, nil
	case "comma", ",":
		return Comma, nil
	default:
		return 0, fmt.Errorf("--decimal is %q; use point or comma", text)
	}
}

func (d Decimal) String() string {
	if d == Comma {
		return "comma"
	}
	return "point"
}

// Other is the mark that may separate thousands.
func (d Decimal) Other() Decimal { return Point + Comma - d }

// Number rewrites a number as JSON spells it. No digit is lost, since nothing is computed.
func (d Decimal) Number(text string) (string, bool) {
	text = strings.TrimSpace(text)
	sign := ""
	if rest, ok := cutAnyPrefix(text, "-", "\u2212"); ok {
		sign, text = "-", rest
	} else {
		text = strings.TrimPrefix(text, "+")
	}
	exponent := ""
	if at := strings.IndexAny(text, "eE"); at >= 0 {
		text, exponent = text[:at], text[at:]
		if digits, _ := cutAnyPrefix(exponent[1:], "-", "+"); !isDigits(digits) {
			return "", false
		}
	}
	whole, fraction, _ := strings.Cut(text, string(rune(d)))
	if whole != "" && !isDigits(whole) && exponent == "" {
		whole = d.ungroup(whole)
	}
	if !isDigits(whole + fraction) {
		return "", false
	}
	whole = cmp.Or(strings.TrimLeft(whole, "0"), "0")
	if fraction != "" {
		return sign + whole + "." + fraction + exponent, true
	}
	return sign + whole + exponent, true
}

// ungroup removes one kind of separator, if it stands exactly between thousands.
func (d Decimal) ungroup(whole string) string {
	for _, separator := range [...]string{string(rune(d.Other())), " ", "\u00a0", "\u202f", "\u2009", "'", "\u2019"} {
		first, rest, found := strings.Cut(whole, separator)
		if !found || !isDigits(first) || len(first) > 3 || first[0] == '0' {
			continue
		}
		for group := range strings.SplitSeq(rest, separator) {
			if len(group) != 3 {
				return whole
			}
		}
		return strings.ReplaceAll(whole, separator, "")
	}
	return whole
}

func cutAnyPrefix(text string, prefixes ...string) (string, bool) {
	for _, prefix := range prefixes {
		if rest, ok := strings.CutPrefix(text, prefix); ok {
			return rest, true
		}
	}
	return text, false
}

func isDigits(text string) bool {
	for i := range len(text) {
		if text[i]-'0' > 9 {
			return false
		}
	}
	return text != ""
}

func isNumber(text string) bool {
	_, withPoint := Point.Number(text)
	_, withComma := Comma.Number(text)
	return withPoint || withComma
}
