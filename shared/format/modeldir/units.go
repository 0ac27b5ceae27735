package modeldir

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const day = 24 * time.Hour

var daysPattern = regexp.MustCompile(`^([0-9]{1,5})d$`)

// byteSize is a spec.Size that model.yaml can hold.
type byteSize spec.Size

const (
	mebibyte = byteSize(spec.MiB)
	gibibyte = byteSize(spec.GiB)
)

func (s *byteSize) decodeNode(n *node, path []string) error {
	size, ok := spec.ParseSize(n.text)
	if !ok {
		return failf(path, "must be a size such as 64MiB or 1GiB, not %v", n)
	}
	if size == math.MaxInt64 {
		return failf(path, "is %v, which is too large", n)
	}
	*s = byteSize(size)
	return nil
}

func (s byteSize) String() string { return spec.Size(s).String() }

// parseDuration reads Go's durations and whole days. A bare number is refused,
// since seconds and milliseconds are equally likely.
func parseDuration(n *node, path []string) (time.Duration, error) {
	text := strings.ReplaceAll(n.text, " ", "")
	if match := daysPattern.FindStringSubmatch(text); match != nil {
		days, err := strconv.Atoi(match[1])
		return time.Duration(days) * day, err
	}
	duration, err := time.ParseDuration(text)
	if err != nil {
		return 0, failf(path, "must be a duration with its unit, such as 500ms, 30s, 5m, 6h or 7d, not %v", n)
	}
	return duration, nil
}

// spell writes a value as model.yaml would.
func spell(value any) string {
	duration, ok := value.(time.Duration)
	switch {
	case !ok:
		return fmt.Sprint(value)
	case duration > day && duration%day == 0:
		return fmt.Sprintf("%dd", duration/day)
	case duration > 0 && duration%time.Hour == 0:
		return fmt.Sprintf("%dh", duration/time.Hour)
	}
	return duration.String()
}
