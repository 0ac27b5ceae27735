package status

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
)

// These bound the series that models define in one process, and so their part of its report.
const (
	maxSeries      = 1000
	maxSeriesBytes = 256 << 10
	// bytesPerCount is the most that a number takes in a report.
	bytesPerCount = 24
)

// Series is a metric that a model's own code keeps, with one set of labels.
type Series struct {
	Name string `json:"name"`
	Help string `json:"help,omitempty"`
	// Kind is counter, gauge or histogram.
	Kind   string            `json:"kind"`
	Labels map[string]string `json:"labels,omitempty"`
	// Value is the sum of a histogram, whose Counts has one for each of its Bounds and one for what is above them.
	Value  float64   `json:"value"`
	Bounds []float64 `json:"bounds,omitempty"`
	Counts []uint64  `json:"counts,omitempty"`
}

// Custom has the series of one process. All instances and models that use the same name and labels share one.
type Custom struct {
	mu     sync.Mutex // guards the rest
	series map[string]*ownedSeries
	bytes  int
}

type ownedSeries struct {
	Series
	owners map[any]bool
	size   int
}

// Record applies changes, which are a JSON array of Series. The figures of each are added, unless it says "replaced": true.
// A series stays until all of its owners have been released.
func (c *Custom) Record(owner any, changes []byte) (err error) {
	var decoded []struct {
		Series
		Replaced bool
	}
	if err := json.Unmarshal(changes, &decoded); err != nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, change := range decoded {
		s, failure := c.find(change.Series)
		if failure != nil {
			err = failure
			continue
		}
		s.owners[owner] = true
		if !change.Replaced {
			change.Value += s.Value
		}
		s.Value = max(min(change.Value, math.MaxFloat64), -math.MaxFloat64) // A report cannot hold infinity.
		for i, count := range change.Counts {
			s.Counts[i] += count
		}
	}
	return err
}

// find adds a series that is new, at zero. mu is held.
func (c *Custom) find(like Series) (*ownedSeries, error) {
	key := fmt.Sprintf("%q %q", like.Name, like.Labels)
	if s := c.series[key]; s != nil {
		if s.Kind != like.Kind || !slices.Equal(s.Bounds, like.Bounds) || len(s.Counts) != len(like.Counts) {
			return nil, fmt.Errorf("metric %.100q is already a %s, or has other buckets", s.Name, s.Kind)
		}
		return s, nil
	}
	like.Value, like.Counts = 0, make([]uint64, len(like.Counts))
	text, _ := json.Marshal(like) // It has been read from JSON.
	size := len(text) + bytesPerCount*(len(like.Counts)+1)
	if len(c.series) >= maxSeries || c.bytes+size > maxSeriesBytes {
		return nil, fmt.Errorf("metric %.100q has a series beyond the limits of %d series and %d bytes in one process", like.Name, maxSeries, maxSeriesBytes)
	}
	if c.series == nil {
		c.series = map[string]*ownedSeries{}
	}
	c.series[key], c.bytes = &ownedSeries{Series: like, owners: map[any]bool{}, size: size}, c.bytes+size
	return c.series[key], nil
}

// Release drops the series that no other owner has used.
func (c *Custom) Release(owner any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, s := range c.series {
		delete(s.owners, owner)
		if len(s.owners) == 0 {
			c.bytes -= s.size
			delete(c.series, key)
		}
	}
}

func (c *Custom) read() (all []Series) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, key := range slices.Sorted(maps.Keys(c.series)) {
		s := c.series[key].Series
		s.Counts = slices.Clone(s.Counts)
		all = append(all, s)
	}
	return all
}
