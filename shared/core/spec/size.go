package spec

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

var sizePattern = regexp.MustCompile(`(?i)^([0-9]+(?:\.[0-9]+)?) ?(?:([kmgt])(i?))?b?$`)

// Size is a number of bytes, written as 67108864, 64MiB or 64MB.
type Size int64

// Units of Size.
const (
	MiB Size = 1 << 20
	GiB Size = 1 << 30
)

// ParseSize reads a size. One that would overflow gives the largest there is.
func ParseSize(text string) (Size, bool) {
	match := sizePattern.FindStringSubmatch(strings.ReplaceAll(text, "_", ""))
	if match == nil {
		return 0, false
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
		return math.MaxInt64, true
	}
	return Size(size), true
}

func (s Size) String() string {
	switch {
	case s > 0 && s%GiB == 0:
		return fmt.Sprintf("%dGiB", s/GiB)
	case s > 0 && s%MiB == 0:
		return fmt.Sprintf("%dMiB", s/MiB)
	}
	return fmt.Sprintf("%d bytes", int64(s))
}

// Rounded gives three digits and a decimal unit, as in "1.25 GB".
func (s Size) Rounded() string {
	size, units := float64(s), []string{"B", "kB", "MB", "GB", "TB"}
	for size >= 999.5 && len(units) > 1 {
		size, units = size/1000, units[1:]
	}
	return fmt.Sprintf("%.3g %s", size, units[0])
}
