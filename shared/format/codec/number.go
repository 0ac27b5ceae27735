package codec

import (
	"bytes"
	"math"
	"strconv"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

const (
	// fullMantissa is the least mantissa that another digit could overflow.
	fullMantissa = 1e18
	// exponentCap is beyond what the digits of any body could make up for.
	exponentCap = 1 << 40
	// maxExactPower is the highest power of ten that a float64 holds exactly.
	maxExactPower = 22
	// maxIntegerDigits is the length of the largest uint64.
	maxIntegerDigits = 20
)

// number is a JSON number as written: its digits times 10^exponent.
type number struct {
	text     []byte
	negative bool
	// mantissa holds the digits, unless long is set.
	mantissa uint64
	long     bool
	exponent int
}

// number reads a number into n. If none comes next, it reads nothing and returns false.
func (s *scanner) number(n *number) bool {
	s.peek()
	text, start := s.text, s.pos
	*n = number{negative: at(text, start) == '-'}
	first := start
	if n.negative {
		first++
	}
	end := n.addDigits(text, first)
	if end == first {
		return false
	}
	if text[first] == '0' && end > first+1 {
		s.failSyntax("a number cannot start with a needless 0")
		return false
	}
	if at(text, end) == '.' {
		first = end + 1
		end = n.addDigits(text, first)
		n.exponent = first - end
	}
	if c := at(text, end); end > first && (c == 'e' || c == 'E') {
		first, end = n.addExponent(text, end+1)
	}
	s.pos = end
	if end == first {
		s.failExpecting("a digit")
		return false
	}
	n.text = text[start:end]
	return true
}

// at is text[i], or 0 past the end.
func at(text []byte, i int) byte {
	if i < len(text) {
		return text[i]
	}
	return 0
}

func isDigit(c byte) bool { return c-'0' <= 9 }

func (n *number) addDigits(text []byte, i int) (end int) {
	mantissa := n.mantissa
	for ; i < len(text) && isDigit(text[i]); i++ {
		if mantissa < fullMantissa {
			mantissa = mantissa*10 + uint64(text[i]-'0')
		} else {
			n.long = true
		}
	}
	n.mantissa = mantissa
	return i
}

// addExponent reads what follows an 'e', and returns the span of its digits.
func (n *number) addExponent(text []byte, first int) (int, int) {
	sign := at(text, first)
	if sign == '-' || sign == '+' {
		first++
	}
	end, exponent := first, 0
	for ; isDigit(at(text, end)); end++ {
		exponent = min(exponent*10+int(text[end]-'0'), exponentCap)
	}
	if sign == '-' {
		exponent = -exponent
	}
	n.exponent += exponent
	return first, end
}

// nonFinite reads the words that stand for floats which JSON has no number for.
func (s *scanner) nonFinite() (float64, bool) {
	switch {
	case s.word("null"), s.word("NaN"):
		return math.NaN(), true
	case s.word("Infinity"):
		return math.Inf(1), true
	case s.word("-Infinity"):
		return math.Inf(-1), true
	default:
		return 0, false
	}
}

// estimate computes n with one operation. The result is correctly rounded if the
// mantissa fits a float64, and otherwise off by at most two units in the last place.
func (n *number) estimate() (float64, bool) {
	if n.long || n.exponent < -maxExactPower || n.exponent > maxExactPower {
		return 0, false
	}
	value := float64(n.mantissa)
	if n.exponent < 0 {
		value /= math.Pow10(-n.exponent)
	} else {
		value *= math.Pow10(n.exponent)
	}
	if n.negative {
		value = -value
	}
	return value, true
}

// float64 is the nearest float64, and an infinity if n is too large.
func (n *number) float64() float64 {
	if n.mantissa <= 1<<53 {
		if value, ok := n.estimate(); ok {
			return value
		}
	}
	value, _ := strconv.ParseFloat(string(n.text), 64) // The syntax is known to be good.
	return value
}

// float32 is the nearest float32, and an infinity if n is too large.
func (n *number) float32() float32 {
	// Narrowing drops 29 bits. An estimate rounds as the exact value does unless
	// those are within its error of half way.
	const dropped, halfWay, margin = 1<<29 - 1, 1 << 28, 4
	if value, ok := n.estimate(); ok && math.Abs(value) <= math.MaxFloat32 {
		if low := math.Float64bits(value) & dropped; low < halfWay-margin || low > halfWay+margin {
			return float32(value)
		}
	}
	value, _ := strconv.ParseFloat(string(n.text), 32) // The syntax is known to be good.
	return float32(value)
}

// magnitude is n without its sign, exactly, if n is whole and fits a uint64.
func (n *number) magnitude() (value uint64, whole, fits bool) {
	if !n.long && (n.exponent == 0 || n.mantissa == 0) {
		return n.mantissa, true, true
	}
	digits := make([]byte, 0, 2*maxIntegerDigits)
	for _, c := range n.text {
		if c == 'e' || c == 'E' {
			break
		}
		if isDigit(c) && (c != '0' || len(digits) > 0) {
			digits = append(digits, c)
		}
	}
	significant := bytes.TrimRight(digits, "0")
	zeros := n.exponent + len(digits) - len(significant)
	if zeros < 0 || len(significant)+zeros > maxIntegerDigits {
		return 0, zeros >= 0, false
	}
	for range zeros {
		significant = append(significant, '0')
	}
	value, err := strconv.ParseUint(string(significant), 10, 64)
	return value, true, err == nil
}

// count reads a whole number from 0 to the largest int, for the named field.
func (s *scanner) count(field string) int {
	s.peek()
	start := s.pos
	var n number
	if s.number(&n) {
		if value, _, fits := n.magnitude(); fits && value <= math.MaxInt && (!n.negative || value == 0) {
			return int(value)
		}
	}
	s.pos = start
	s.fail(invalid("%s must be a whole number from 0 to %d, not %s", field, math.MaxInt, clip(s.skip())))
	return 0
}

func isSigned(datatype tensor.Datatype) bool {
	return datatype >= tensor.Int8 && datatype <= tensor.Int64
}

// integerRange gives the magnitudes of the lowest and highest values of an integer datatype.
func integerRange(datatype tensor.Datatype) (lowest, highest uint64) {
	highest = math.MaxUint64 >> (64 - 8*datatype.Size())
	if isSigned(datatype) {
		return highest/2 + 1, highest / 2
	}
	return 0, highest
}

// largestFloat is the largest finite value of a float datatype.
func largestFloat(datatype tensor.Datatype) float64 {
	switch datatype {
	case tensor.FP16:
		return 65504
	case tensor.BF16:
		return 0x1.fep127
	case tensor.FP32:
		return math.MaxFloat32
	default:
		return math.MaxFloat64
	}
}

// appendFloat writes the shortest number that reads back as value at the given
// precision, or null if JSON has no number for it.
func appendFloat(buf []byte, value float64, bits int) []byte {
	if math.IsNaN(value) || math.IsInf(value, 0) {
		return append(buf, "null"...)
	}
	return jsontext.AppendFloat(buf, value, bits)
}
