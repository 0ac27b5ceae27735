package task

import (
	"context"
	"time"
)

// Scope is a Store as one caller sees it. Its methods are the Store's, but give NotFound for the tasks of others.
type Scope struct {
	store  *Store
	client string
}

// SeenBy confines a caller to the tasks of one client. An empty name sees all.
func (s *Store) SeenBy(client string) Scope { return Scope{s, client} }

// check may come before the act, since an id never changes hands: it is random, or derived from its client's name.
func (s Scope) check(ctx context.Context, taskID string) error {
	if s.client == "" {
		return nil
	}
	found, err := s.store.Get(ctx, taskID, 0, nil)
	if err == nil && found.Client != s.client {
		return notFound(taskID)
	}
	return err
}

// Get is Store.Get.
func (s Scope) Get(ctx context.Context, taskID string, wait time.Duration, stop <-chan struct{}) (Task, error) {
	if err := s.check(ctx, taskID); err != nil {
		return Task{}, err
	}
	return s.store.Get(ctx, taskID, wait, stop)
}

// Cancel is Store.Cancel.
func (s Scope) Cancel(ctx context.Context, taskID string) (Status, error) {
	if err := s.check(ctx, taskID); err != nil {
		return Status{}, err
	}
	return s.store.Cancel(ctx, taskID)
}

// Retry is Store.Retry.
func (s Scope) Retry(ctx context.Context, taskID string) (Status, error) {
	if err := s.check(ctx, taskID); err != nil {
		return Status{}, err
	}
	return s.store.Retry(ctx, taskID)
}

// List is Store.List. The tasks of others count towards a page's work.
func (s Scope) List(ctx context.Context, query Query) (Page, error) {
	query.client = s.client
	return s.store.List(ctx, query)
}

// RetryFailed is Store.RetryFailed.
func (s Scope) RetryFailed(ctx context.Context, model string) (retried int, err error) {
	return s.store.retryAll(ctx, Query{Model: model, State: Failed, client: s.client})
}

// keySpace sets a client's idempotency keys apart in the seed of an id. Names hold no space, so no key can reach into another's.
func (sub *Submission) keySpace() string {
	switch {
	case sub.Client == "":
		return ""
	case sub.Unproven:
		return "inbox " + sub.Client + " "
	default:
		return "client " + sub.Client + " "
	}
}
