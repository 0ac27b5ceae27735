package gpu

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const visibleVariable = "CUDA_VISIBLE_DEVICES"

// visible applies CUDA_VISIBLE_DEVICES, which NVML ignores. As in CUDA, an
// entry that names no device ends the list, and those before it stay.
func visible(all []device, list string) ([]device, error) {
	if strings.TrimSpace(list) == "" {
		return nil, fmt.Errorf("%s is empty, which hides every GPU", visibleVariable)
	}
	var indexes []int
	var chosen []device
	for name := range strings.SplitSeq(strings.TrimRight(list, ", "), ",") {
		index, err := find(all, strings.TrimSpace(name))
		if err != nil {
			return chosen, fmt.Errorf("%s=%s is read only up to %q, which %w", visibleVariable, list, name, err)
		}
		if !slices.Contains(indexes, index) {
			indexes, chosen = append(indexes, index), append(chosen, all[index])
		}
	}
	return chosen, nil
}

func find(all []device, name string) (int, error) {
	if index, err := strconv.Atoi(name); err == nil && index >= 0 && index < len(all) {
		return index, nil
	}
	if strings.HasPrefix(name, "MIG-") {
		return 0, errors.New("is a MIG instance; jetinfer uses only whole GPUs")
	}
	var matches []int
	for i, d := range all {
		if strings.HasPrefix(name, "GPU-") && strings.HasPrefix(strings.ToLower(d.uuid), strings.ToLower(name)) {
			matches = append(matches, i)
		}
	}
	if len(matches) != 1 {
		return 0, fmt.Errorf("names %d of the %d GPUs", len(matches), len(all))
	}
	return matches[0], nil
}
