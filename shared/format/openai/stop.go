package openai

import (
	"strings"

	"github.com/tidwall/gjson"
)

// These bound the search for stop texts, which is repeated for each piece of an answer.
const maxStops, maxStopSize = 64, 256

func readStops(value gjson.Result) (stops []string, err error) {
	if !value.IsArray() {
		value = gjson.Parse("[" + value.Raw + "]")
	}
	for _, stop := range value.ForEach {
		if stop.Type != gjson.String || len(stop.Str) > maxStopSize || len(stops) == maxStops {
			return nil, badRequest(`"stop" must be a text, or a list of at most %d, of up to %d bytes each`, maxStops, maxStopSize)
		}
		if stop.Str != "" {
			stops = append(stops, stop.Str)
		}
	}
	return stops, nil
}

// Stopper ends a text before the first stop text that it completes, however it is cut into pieces.
type Stopper struct {
	// Stops has no empty text.
	Stops []string
	// Held may be the beginning of a stop text, and so waits for the next piece.
	Held string
}

// Pass returns the text that is now known to come before any stop, and whether one follows it.
func (s *Stopper) Pass(piece string) (text string, stopped bool) {
	text = s.Held + piece
	start, end := -1, len(text)+1
	for _, stop := range s.Stops {
		if i := strings.Index(text, stop); i >= 0 && (i+len(stop) < end || i+len(stop) == end && i < start) {
			start, end = i, i+len(stop)
		}
	}
	if start >= 0 {
		s.Held = ""
		return text[:start], true
	}
	open := 0
	for _, stop := range s.Stops {
		for n := min(len(stop)-1, len(text)); n > open; n-- {
			if strings.HasSuffix(text, stop[:n]) {
				open = n
			}
		}
	}
	text, s.Held = text[:len(text)-open], text[len(text)-open:]
	return text, false
}
