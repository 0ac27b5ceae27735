package ingress

import (
	"errors"
	"math"
	"strconv"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// choosePriority takes what the caller has asked for, or else its key's priority, or else the model's default.
// The key's is also the ceiling: a request for more is lowered, so that one program works with any key.
func choosePriority(asked string, levels spec.Levels, ofKey *infer.Priority) (infer.Priority, error) {
	priority, given, err := parsePriority(asked, levels)
	switch {
	case ofKey == nil:
		return priority, err
	case given:
		return min(priority, *ofKey), err
	default:
		return *ofKey, err
	}
}

// parsePriority reads a name, or one of Triton's numbers, whose 0 stands for none.
func parsePriority(text string, levels spec.Levels) (priority infer.Priority, given bool, err error) {
	if text == "" {
		return levels.Priority(0), false, nil
	}
	number, err := strconv.ParseUint(text, 10, 64)
	if err == nil || errors.Is(err, strconv.ErrRange) {
		return levels.Priority(int(min(number, math.MaxInt))), number > 0, nil
	}
	priority, err = infer.ParsePriority(text)
	return priority, true, err
}

// CheckPriority refuses text that names no priority.
func CheckPriority(text string) error {
	_, _, err := parsePriority(text, spec.Levels{})
	return err
}
