package httpapi

import (
	"cmp"
	"context"
	"net/http"
	"net/url"
	"strconv"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/codec"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

func decodeTask(v *spec.Version, header http.Header, body []byte) (codec.Call, error) {
	return codec.DecodeMessage(v, header.Get("Content-Type"), header.Get(wire.HeaderJSONSize), body)
}

func (a *api) submitTask(w http.ResponseWriter, r *http.Request, b *buffer) error {
	in, err := a.build(r, b, ingress.Incoming{Model: chi.URLParam(r, "name"), Task: true}, decodeTask)
	if err != nil {
		return err
	}
	delay, err := ingress.ParseDuration("delay", in.query.Get("delay"))
	if err != nil {
		return err
	}
	submission := in.Submission(r.Header.Get(wire.HeaderKey), delay)
	submission.Webhook, submission.Client = in.query.Get("webhook"), auth.FromContext(r.Context()).Holder()
	if submission.Webhook != "" {
		if err := a.options.Webhooks.Check(submission.Webhook); err != nil {
			return err
		}
	}
	status, err := a.tasks(r).Submit(r.Context(), submission)
	if err != nil {
		return err
	}
	w.Header().Set("Location", "/api/tasks/"+status.ID)
	return writeJSON(w, http.StatusAccepted, status)
}

func (a *api) taskStatus(w http.ResponseWriter, r *http.Request) error {
	found, err := a.awaitTask(r)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, found.Status)
}

func (a *api) taskResult(w http.ResponseWriter, r *http.Request) error {
	found, err := a.awaitTask(r)
	if err != nil {
		return err
	}
	delivery := &watchedWriter{ResponseWriter: w, failed: r.Context().Err() != nil}
	if err := a.writeResult(delivery, r, found); err != nil {
		return err
	}
	if !delivery.failed {
		found.Collected()
	}
	return nil
}

// watchedWriter remembers whether the caller left before the whole body was written.
type watchedWriter struct {
	http.ResponseWriter
	failed bool
}

func (w *watchedWriter) Write(body []byte) (int, error) {
	n, err := w.ResponseWriter.Write(body)
	w.failed = w.failed || err != nil
	return n, err
}

// Unwrap lets an http.ResponseController reach the connection.
func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (a *api) writeResult(w http.ResponseWriter, r *http.Request, found task.Task) error {
	query := r.URL.Query()
	reservation := a.reserve(r, found.Model)
	defer reservation.Release()
	if err := reservation.Borrow(found.ResultSize()); err != nil {
		return err
	}
	if raw := query.Get("output"); raw != "" {
		outputs, err := found.Outputs(r.Context())
		if err != nil {
			return err
		}
		return writeRaw(w, found.OutputInfos(r.Context()), outputs, raw)
	}
	form, err := resultForm(query)
	if err != nil {
		return err
	}
	answer, err := ingress.TaskAnswer(r.Context(), found, form)
	if err != nil {
		return err
	}
	return a.writeAnswer(w, r, reservation, answer)
}

func resultForm(query url.Values) (ingress.ResultForm, error) {
	binary, badBinary := ingress.ParseSwitch("binary", query.Get("binary"))
	exact, badExact := ingress.ParseSwitch("exact", query.Get("exact"))
	form := ingress.PlainResult
	if binary {
		form = ingress.BinaryResult
	} else if exact {
		form = ingress.ExactResult
	}
	return form, cmp.Or(badBinary, badExact)
}

// awaitTask finds the task in the path, after a long poll if the query asks for one.
func (a *api) awaitTask(r *http.Request) (task.Task, error) {
	wait, err := ingress.ParseDuration("wait", r.URL.Query().Get("wait"))
	if err != nil {
		return task.Task{}, err
	}
	reservation := a.reserve(r, "")
	defer reservation.Release()
	if err := reservation.Take(ingress.RequestOverhead); err != nil {
		return task.Task{}, err
	}
	return a.tasks(r).Get(r.Context(), chi.URLParam(r, "id"), wait, a.options.Stopping)
}

// changeTask is the handler of an action on the task in the path, which answers with the task's new status.
func (a *api) changeTask(change func(task.Scope, context.Context, string) (task.Status, error), success int) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		status, err := change(a.tasks(r), r.Context(), chi.URLParam(r, "id"))
		if err != nil {
			return err
		}
		return writeJSON(w, success, status)
	}
}

func (a *api) retryFailedTasks(w http.ResponseWriter, r *http.Request) error {
	retries, err := a.tasks(r).RetryFailed(r.Context(), r.URL.Query().Get("model"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusAccepted, retries)
}

func (a *api) listTasks(w http.ResponseWriter, r *http.Request) error {
	values := r.URL.Query()
	query := task.Query{
		Model: values.Get("model"), State: task.State(values.Get("state")), Order: task.Order(values.Get("order")), Cursor: values.Get("cursor"),
	}
	if limit := values.Get("limit"); limit != "" {
		var err error
		query.Limit, err = strconv.Atoi(limit)
		if err != nil {
			return infer.Errorf(infer.InvalidInput, "limit %.40q is not a whole number", limit)
		}
	}
	page, err := a.tasks(r).List(r.Context(), query)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, page)
}
