package task

import (
	"context"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Retries is what RetryFailed did. Its JSON form is public.
type Retries struct {
	Retried int `json:"retried"`
	// PassedOver counts the failed tasks that were left as they are.
	PassedOver []PassedOver `json:"passed_over,omitempty"`
}

// PassedOver is how many tasks were not retried for one reason.
type PassedOver struct {
	Tasks  int    `json:"tasks"`
	Reason string `json:"reason"`
}

// RetryFailed retries every failed task of a model, or of all models. It passes over
// the steps of ensembles, the lines of batches, and tasks that cannot run again.
func (s *Store) RetryFailed(ctx context.Context, model string) (Retries, error) {
	return s.retryAll(ctx, Query{Model: model, State: Failed})
}

func (s *Store) retryAll(ctx context.Context, query Query) (retries Retries, err error) {
	for began := now(); ; {
		page, err := s.List(ctx, query)
		if err != nil {
			return retries, err
		}
		for _, status := range page.Tasks {
			if status.FinishedAt.After(began) {
				continue
			}
			if err := s.retryListed(ctx, status, &retries); err != nil {
				return retries, fmt.Errorf("after retrying %d tasks: %w", retries.Retried, err)
			}
		}
		query.Cursor = page.Next
		if page.Next == "" {
			return retries, nil
		}
	}
}

func (s *Store) retryListed(ctx context.Context, status Status, retries *Retries) error {
	switch {
	case status.Parent != "":
		retries.passOver("a step runs again when its ensemble's task is retried")
		return nil
	case status.Batch != "":
		retries.passOver("a batch's failed lines run again only in a new batch")
		return nil
	}
	_, err := s.Retry(ctx, status.ID)
	switch {
	case err == nil:
		retries.Retried++
	case infer.HasCode(err, infer.Forbidden):
		retries.passOver("the key may no longer use the model")
	case infer.HasCode(err, infer.Conflict):
		retries.passOver("the version or the input is gone, or someone else has retried it")
	case !infer.HasCode(err, infer.NotFound): // One that has expired meanwhile is no longer a failed task.
		return err
	}
	return nil
}

func (r *Retries) passOver(reason string) {
	i := slices.IndexFunc(r.PassedOver, func(p PassedOver) bool { return p.Reason == reason })
	if i < 0 {
		i = len(r.PassedOver)
		r.PassedOver = append(r.PassedOver, PassedOver{Reason: reason})
	}
	r.PassedOver[i].Tasks++
}
