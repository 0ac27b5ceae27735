//go:build bench

package bench

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/tests/internal/mesh"
)

const jsonType, binaryType = "application/json", "application/octet-stream"

var errWrong = errors.New("wrong answer")

// caller makes one request at a time over a connection that it keeps alive.
type caller struct {
	client *http.Client
	answer bytes.Buffer
}

// do returns the body of a successful answer, which is valid until the next call.
func (c *caller) do(ctx context.Context, method, url, contentType string, body []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	if contentType != "" {
		request.Header.Set("Content-Type", contentType)
	}
	return c.send(request)
}

// post is do for a sample.
func (c *caller) post(ctx context.Context, g target, s *sample) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, g.url, bytes.NewReader(s.body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", g.contentType)
	if s.jsonSize != "" {
		request.Header.Set(wire.HeaderJSONSize, s.jsonSize)
	}
	return c.send(request)
}

func (c *caller) send(request *http.Request) ([]byte, error) {
	response, err := c.client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	c.answer.Reset()
	if _, err := c.answer.ReadFrom(response.Body); err != nil {
		return nil, err
	}
	if response.StatusCode/100 != 2 {
		return nil, fmt.Errorf("%s %s: %s: %.300s", request.Method, request.URL, response.Status, &c.answer)
	}
	return c.answer.Bytes(), nil
}

// together runs work once for each caller, all at once, and stops at the first error.
func together(ctx context.Context, client *http.Client, callers int, work func(ctx context.Context, c *caller, index int) error) error {
	group, ctx := errgroup.WithContext(ctx)
	for i := range callers {
		group.Go(func() error { return work(ctx, &caller{client: client}, i) })
	}
	return group.Wait()
}

// sample is a request and the test of its answer.
type sample struct {
	body []byte
	// jsonSize is set for a /v2 body with binary tensors.
	jsonSize string
	check    func(answer []byte) error
	// every has check see answers that have passed before, too.
	every bool

	mu     sync.Mutex // guards passed
	passed [][]byte
}

// maxPassed allows for answers whose last digits depend on the size of the batch.
const maxPassed = 8

// verify remembers answers that passed, so that parsing them does not take the server's CPU.
func (s *sample) verify(answer []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if slices.ContainsFunc(s.passed, func(known []byte) bool { return bytes.Equal(known, answer) }) {
		return nil
	}
	if err := s.check(answer); err != nil {
		return fmt.Errorf("%w %.300q: %w", errWrong, answer, err)
	}
	if !s.every && len(s.passed) < maxPassed {
		s.passed = append(s.passed, bytes.Clone(answer))
	}
	return nil
}

// target is something to put under load.
type target struct {
	url, contentType string
	samples          []*sample
}

type figures struct {
	rate     float64
	p50, p99 time.Duration
	requests int
	// cpu is the server's time for a request, where that is measured.
	cpu time.Duration
}

// load has each caller send its next request as soon as the last is answered, for the given time.
func (g target) load(ctx context.Context, client *http.Client, callers int, length time.Duration) (figures, error) {
	ctx, cancel := context.WithTimeout(ctx, length+mesh.Patience)
	defer cancel()
	latencies := make([][]time.Duration, callers)
	start := time.Now()
	err := together(ctx, client, callers, func(ctx context.Context, c *caller, index int) error {
		for next := index * len(g.samples) / callers; ; next++ {
			s, sent := g.samples[next%len(g.samples)], time.Now()
			answer, err := c.post(ctx, g, s)
			if err != nil {
				return err
			}
			answered := time.Now()
			latencies[index] = append(latencies[index], answered.Sub(sent))
			if err := s.verify(answer); err != nil || answered.Sub(start) >= length {
				return err
			}
		}
	})
	elapsed := time.Since(start)
	if err != nil {
		return figures{}, err
	}
	all := slices.Concat(latencies...)
	return figures{rate: float64(len(all)) / elapsed.Seconds(), p50: median(all), p99: quantile(all, 0.99), requests: len(all)}, nil
}

// medians takes the median of each figure by itself.
func medians(rounds []figures) figures {
	var rates []float64
	var p50s, p99s []time.Duration
	for _, round := range rounds {
		rates, p50s, p99s = append(rates, round.rate), append(p50s, round.p50), append(p99s, round.p99)
	}
	return figures{rate: median(rates), p50: median(p50s), p99: median(p99s)}
}
