// Package suggest finds the name that a mistyped word was meant to be.
package suggest

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

const (
	// maxWordSize bounds the work that a word from a request can cause.
	maxWordSize = 256
	// maxListed keeps a hint to one line.
	maxListed = 24
	// minPart is the shortest word that counts as a part of a longer one.
	minPart = 3
)

// Nearest returns the candidate that is most like word, ignoring letter case, and
// the first of them on a tie. It reports false when none is a plausible correction.
func Nearest(word string, candidates []string) (string, bool) {
	if word == "" || len(word) > maxWordSize {
		return "", false
	}
	word = strings.ToLower(word)
	nearest, least := "", -1
	for _, candidate := range candidates {
		lower := strings.ToLower(candidate)
		distance := levenshtein.ComputeDistance(word, lower)
		if swapped(word, lower) {
			distance = 1
		}
		if plausible(word, lower, distance) && (least < 0 || distance < least) {
			nearest, least = candidate, distance
		}
	}
	return nearest, least >= 0
}

// Hint ends a message about an unknown word: `did you mean "x"?`, or else the candidates.
func Hint(word string, candidates []string) string {
	if nearest, ok := Nearest(word, candidates); ok {
		return fmt.Sprintf("did you mean %q?", nearest)
	}
	if len(candidates) == 0 {
		return "there are none"
	}
	var quoted []string
	for _, candidate := range candidates[:min(len(candidates), maxListed)] {
		quoted = append(quoted, strconv.Quote(candidate))
	}
	hint := "choose from " + strings.Join(quoted, ", ")
	if more := len(candidates) - len(quoted); more > 0 {
		hint += fmt.Sprintf(" and %d more", more)
	}
	return hint
}

// plausible allows one edit for every three letters, or one word inside the other.
func plausible(a, b string, distance int) bool {
	lengthA, lengthB := utf8.RuneCountInString(a), utf8.RuneCountInString(b)
	if distance <= max(lengthA, lengthB)/3 {
		return true
	}
	return min(lengthA, lengthB) >= minPart && (strings.Contains(a, b) || strings.Contains(b, a))
}

// swapped reports whether exchanging two neighbours turns a into b. That is one
// slip of the fingers, which Levenshtein's distance counts as two.
func swapped(a, b string) bool {
	for i := 0; len(a) == len(b) && i+1 < len(a); i++ {
		if a[i] != b[i] {
			return a[i] == b[i+1] && a[i+1] == b[i] && a[i+2:] == b[i+2:]
		}
	}
	return false
}
