package picture

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// versions is empty for a model with one version and no cache.
func (m Mesh) versions(model *spec.Model) string {
	q := m.queues(model.Name)
	if len(q.Versions) < 2 && !q.HasCache() {
		return ""
	}
	t := table{{"VERSION OF " + model.Name, "TRAFFIC", "RATE/S", "ERRORS/S", "P50", "P99", "RAN", "CACHED", ""}}
	for _, v := range q.Versions {
		if v.Rate == 0 {
			v.CacheHits = nil
		}
		t = append(t, []string{
			strconv.Itoa(v.Version), traffic(model, v.Version), number(v.Rate), number(v.ErrorRate),
			milliseconds(v.LatencyP50MS), milliseconds(v.LatencyP99MS), milliseconds(v.ComputeMS), reading(v.CacheHits, percent), words[v.State],
		})
	}
	return t.String()
}

func traffic(model *spec.Model, version int) string {
	total := 0
	for _, weight := range model.Traffic {
		total += weight
	}
	switch {
	case model.Shadow.Version == version:
		return "shadow"
	case model.Traffic[version] > 0:
		return number(100*float64(model.Traffic[version])/float64(total)) + "%"
	case total == 0 && model.Latest().Number == version:
		return percent(1)
	}
	return none
}

func shadow(s *status.ShadowReport) string {
	if s == nil {
		return ""
	}
	var codes []string
	for _, code := range slices.Sorted(maps.Keys(s.Errors)) {
		codes = append(codes, fmt.Sprintf("%d %s", s.Errors[code], code))
	}
	failed := fmt.Sprintf("%d failed", s.Failed)
	if len(codes) > 0 {
		failed += " (" + strings.Join(codes, ", ") + ")"
	}
	summary := safe.Line(fmt.Sprintf("Shadow of %s, version %d: %d compared, %d agreed, %s, %d dropped", s.Model, s.Version, s.Compared, s.Agreed, failed, s.Dropped)) + "\n"
	if s.Compared == 0 {
		return summary
	}
	summary += fmt.Sprintf("It took %s (p50) and %s (p99), where the real calls took %s and %s\n",
		milliseconds(s.ShadowLatency.P50MS), milliseconds(s.ShadowLatency.P99MS), milliseconds(s.RealLatency.P50MS), milliseconds(s.RealLatency.P99MS))
	t := table{{"OUTPUT", "AGREED", "LARGEST DIFFERENCE"}}
	for _, name := range slices.Sorted(maps.Keys(s.Outputs)) {
		output, difference := s.Outputs[name], none
		if output.MaxDifference > 0 {
			difference = strconv.FormatFloat(output.MaxDifference, 'g', -1, 64)
		}
		// Rounded down, so that only full agreement reads 100%.
		agreed := math.Floor(1000*float64(output.Agreed)/float64(max(output.Compared, 1))) / 10
		t = append(t, []string{name, fmt.Sprintf("%g%%", agreed), difference})
	}
	return summary + t.String()
}
