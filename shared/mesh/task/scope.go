package task

import (
	"context"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
)

// Scope is a Store as one caller sees it. Its methods are the Store's, but give NotFound for the tasks of others,
// and show a client no details of errors.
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
	task, err := parseID(taskID)
	if err != nil {
		return err
	}
	found, err := s.store.find(ctx, task, func(State) bool { return true })
	if err == nil && (found == nil || found.Client != s.client) {
		return notFound(taskID)
	}
	return explain(err)
}

// ForClient returns the status without what only operators may see.
func (s Status) ForClient() Status {
	if s.Error != "" {
		s.Error = (&infer.Error{Code: s.Code, Message: s.Error}).ForClient().Message
	}
	return s
}

func (s Scope) show(status Status) Status {
	if s.client == "" {
		return status
	}
	return status.ForClient()
}

// Submit is Store.Submit, which answers a repeated idempotency key with the task as it is now.
func (s Scope) Submit(ctx context.Context, submission Submission) (Status, error) {
	status, err := s.store.Submit(ctx, submission)
	return s.show(status), err
}

// Get is Store.Get.
func (s Scope) Get(ctx context.Context, taskID string, wait time.Duration, stop <-chan struct{}) (Task, error) {
	if err := s.check(ctx, taskID); err != nil {
		return Task{}, err
	}
	found, err := s.store.Get(ctx, taskID, wait, stop)
	found.Status = s.show(found.Status)
	return found, err
}

// Cancel is Store.Cancel.
func (s Scope) Cancel(ctx context.Context, taskID string) (Status, error) {
	if err := s.check(ctx, taskID); err != nil {
		return Status{}, err
	}
	status, err := s.store.Cancel(ctx, taskID)
	return s.show(status), err
}

// Retry is Store.Retry.
func (s Scope) Retry(ctx context.Context, taskID string) (Status, error) {
	if err := s.check(ctx, taskID); err != nil {
		return Status{}, err
	}
	status, err := s.store.Retry(ctx, taskID)
	return s.show(status), err
}

// List is Store.List. The tasks of others count towards a page's work.
func (s Scope) List(ctx context.Context, query Query) (Page, error) {
	query.client = s.client
	page, err := s.store.List(ctx, query)
	for i, status := range page.Tasks {
		page.Tasks[i] = s.show(status)
	}
	return page, err
}

// RetryFailed is Store.RetryFailed.
func (s Scope) RetryFailed(ctx context.Context, model string) (Retries, error) {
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
