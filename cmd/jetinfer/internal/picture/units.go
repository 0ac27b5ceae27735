package picture

import (
	"fmt"
	"strconv"
	"strings"
	"time"
)

// none stands for what was not measured.
const none = "-"

// Bytes rounds a size for reading.
func Bytes(n int64) string {
	size, units := float64(n), []string{"B", "KiB", "MiB", "GiB", "TiB"}
	for ; size >= 1024 && len(units) > 1; units = units[1:] {
		size /= 1024
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + " " + units[0]
}

// number keeps about two significant digits of a small value, and all whole ones of a large.
func number(value float64) string {
	switch {
	case value == 0 || value >= 9.95:
		return strconv.FormatFloat(value, 'f', 0, 64)
	case value >= 0.995:
		return strconv.FormatFloat(value, 'f', 1, 64)
	default:
		return strconv.FormatFloat(value, 'f', 2, 64)
	}
}

func milliseconds(ms float64) string {
	switch {
	case ms == 0:
		return none
	case ms >= 1000:
		return number(ms/1000) + " s"
	default:
		return number(ms) + " ms"
	}
}

func percent(share float64) string { return fmt.Sprintf("%.0f%%", 100*share) }

func age(d time.Duration) string {
	switch {
	case d >= 48*time.Hour:
		return fmt.Sprintf("%d d", d/(24*time.Hour))
	case d >= 2*time.Hour:
		return fmt.Sprintf("%d h", d/time.Hour)
	case d >= 2*time.Minute:
		return fmt.Sprintf("%d min", d/time.Minute)
	default:
		return fmt.Sprintf("%d s", max(d, 0)/time.Second)
	}
}

// reading formats what a device may not report.
func reading[T any](value *T, format func(T) string) string {
	if value == nil {
		return none
	}
	return format(*value)
}
