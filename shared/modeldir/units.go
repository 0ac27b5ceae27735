package modeldir

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
	"time"
)

const day = 24 * time.Hour

var (
	sizePattern = regexp.MustCompile(`(?i)^([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?$`)
	daysPattern = regexp.MustCompile(`^([0-9]{1,5})d$`)
)

// byteSize is written as 67108864, 64MiB or 64MB.
type byteSize int64

const (
	mebibyte byteSize = 1 << 20
	gibibyte byteSize = 1 << 30
)

func (s *byteSize) decodeNode(n *node, path []string) error {
	match := sizePattern.FindStringSubmatch(strings.ReplaceAll(n.text, "_", ""))
	if match == nil {
		return failf(path, "must be a size such as 64MiB or 1GiB, not %v", n)
	}
	size, err := strconv.ParseFloat(match[1], 64)
	if prefix := strings.ToLower(match[2]); prefix != "" {
		base := 1000.0
		if match[3] != "" {
			base = 1024
		}
		size *= math.Pow(base, float64(strings.Index("kmgt", prefix)+1))
	}
	if err != nil || size >= math.MaxInt64 {
		return failf(path, "is %v, which is too large", n)
	}
	*s = byteSize(size)
	return nil
}

func (s byteSize) String() string {
	switch {
	case s > 0 && s%gibibyte == 0:
		return fmt.Sprintf("%dGiB", s/gibibyte)
	case s > 0 && s%mebibyte == 0:
		return fmt.Sprintf("%dMiB", s/mebibyte)
	}
	return fmt.Sprintf("%d bytes", int64(s))
}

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
