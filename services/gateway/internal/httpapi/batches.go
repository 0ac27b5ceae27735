package httpapi

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/format/openai"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
)

// This file serves OpenAI's /v1/batches. Package batchrun runs them.

const (
	shortestWindow, longestWindow                 = time.Second, 7 * 24 * time.Hour
	maxMetadata, maxMetadataKey, maxMetadataValue = 16, 64, 512
	usualBatchesPage, maxBatchesPage              = 20, 100
)

var batchEndpoints = []string{openai.Chat.Path(), openai.Completions.Path(), openai.Embeddings.Path(), openai.Responses.Path()}

// decodeOrder leaves out what follows from the caller's key.
func decodeOrder(body []byte, now time.Time) (order batches.Order, err error) {
	var request struct {
		InputFileID        string            `json:"input_file_id"`
		Endpoint           string            `json:"endpoint"`
		CompletionWindow   string            `json:"completion_window"`
		Metadata           map[string]string `json:"metadata"`
		OutputExpiresAfter struct {
			Anchor  string      `json:"anchor"`
			Seconds json.Number `json:"seconds"`
		} `json:"output_expires_after"`
	}
	body, err = charset.Decode(body)
	if err == nil {
		err = json.Unmarshal(body, &request)
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mistyped.Field != "" {
		return order, infer.Errorf(infer.InvalidInput, "%.100q cannot have a JSON %.20s there", mistyped.Field, mistyped.Value)
	}
	switch {
	case err != nil:
		return order, infer.Errorf(infer.InvalidInput, `the body must be a JSON object with "input_file_id", "endpoint" and "completion_window": %v`, err)
	case request.InputFileID == "":
		return order, infer.Errorf(infer.InvalidInput, `"input_file_id" is missing; POST /v1/files gives one`)
	case !slices.Contains(batchEndpoints, request.Endpoint):
		return order, infer.Errorf(infer.InvalidInput, `"endpoint" is %.60q; give one of %s`, request.Endpoint, strings.Join(batchEndpoints, ", "))
	}
	order = batches.Order{InputID: request.InputFileID, Endpoint: request.Endpoint, Window: cmp.Or(request.CompletionWindow, "24h"), Metadata: request.Metadata}
	window, badWindow := parseWindow(order.Window)
	order.ExpiresAt = now.Add(window)
	order.OutputLife, err = fileLife("output_expires_after", request.OutputExpiresAfter.Anchor, request.OutputExpiresAfter.Seconds.String())
	return order, cmp.Or(badWindow, err, checkMetadata(order.Metadata))
}

// parseWindow takes a whole number and a unit.
func parseWindow(text string) (time.Duration, error) {
	units := map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'd': 24 * time.Hour}
	count, err := strconv.ParseUint(text[:len(text)-1], 10, 16)
	window := time.Duration(count) * units[text[len(text)-1]]
	if err != nil || len(text) > len("65535s") || window < shortestWindow || window > longestWindow {
		return 0, infer.Errorf(infer.InvalidInput, `"completion_window" is %.40q; give a time from 1s to 7d, such as 90m or 24h`, text)
	}
	return window, nil
}

func checkMetadata(metadata map[string]string) error {
	if len(metadata) > maxMetadata {
		return infer.Errorf(infer.InvalidInput, `"metadata" has %d keys; the limit is %d`, len(metadata), maxMetadata)
	}
	for key, value := range metadata {
		if utf8.RuneCountInString(key) > maxMetadataKey || utf8.RuneCountInString(value) > maxMetadataValue {
			return infer.Errorf(infer.InvalidInput, `%.70q in "metadata" is too long; a key has up to %d characters, and a value %d`, key, maxMetadataKey, maxMetadataValue)
		}
	}
	return nil
}

// batchObject is a batch as OpenAI shows it, with null for what does not apply.
type batchObject struct {
	ID               string            `json:"id"`
	Object           string            `json:"object"`
	Status           batches.Status    `json:"status"`
	Endpoint         string            `json:"endpoint"`
	Model            *string           `json:"model"`
	Metadata         map[string]string `json:"metadata"`
	InputFileID      string            `json:"input_file_id"`
	OutputFileID     *string           `json:"output_file_id"`
	ErrorFileID      *string           `json:"error_file_id"`
	CompletionWindow string            `json:"completion_window"`
	Errors           *batchErrors      `json:"errors"`
	// Waiting is not OpenAI's. It says that the batch waits for storage.
	Waiting string `json:"waiting,omitempty"`

	CreatedAt    int64  `json:"created_at"`
	ExpiresAt    int64  `json:"expires_at"`
	InProgressAt *int64 `json:"in_progress_at"`
	FinalizingAt *int64 `json:"finalizing_at"`
	CancellingAt *int64 `json:"cancelling_at"`
	CompletedAt  *int64 `json:"completed_at"`
	FailedAt     *int64 `json:"failed_at"`
	ExpiredAt    *int64 `json:"expired_at"`
	CancelledAt  *int64 `json:"cancelled_at"`

	RequestCounts struct {
		Total     int `json:"total"`
		Completed int `json:"completed"`
		Failed    int `json:"failed"`
	} `json:"request_counts"`
	Usage struct {
		Input        int64 `json:"input_tokens"`
		Output       int64 `json:"output_tokens"`
		Total        int64 `json:"total_tokens"`
		InputDetails struct {
			Cached int64 `json:"cached_tokens"`
		} `json:"input_tokens_details"`
		OutputDetails struct {
			Reasoning int64 `json:"reasoning_tokens"`
		} `json:"output_tokens_details"`
	} `json:"usage"`
}

type batchErrors struct {
	Object string            `json:"object"`
	Data   []batches.Problem `json:"data"`
}

func newBatchObject(b *batches.Batch) batchObject {
	o := batchObject{
		ID: b.ID, Object: "batch", Status: b.Status(), Endpoint: b.Endpoint, Model: orNull(b.Model), Metadata: b.Metadata,
		InputFileID: b.InputID, CompletionWindow: b.Window, Waiting: b.Waiting,
		CreatedAt: b.CreatedAt.Unix(), ExpiresAt: b.ExpiresAt.Unix(), InProgressAt: unixOrNull(b.StartedAt), CancellingAt: unixOrNull(b.CancellingAt),
	}
	o.RequestCounts.Total, o.RequestCounts.Completed, o.RequestCounts.Failed = b.Total, b.Output.Lines, b.Errors.Lines
	o.Usage.Input, o.Usage.Output, o.Usage.Total = b.Usage.Input, b.Usage.Output, b.Usage.Input+b.Usage.Output
	o.Usage.InputDetails.Cached, o.Usage.OutputDetails.Reasoning = b.Usage.Cached, b.Usage.Reasoning
	if len(b.Problems) > 0 {
		o.Errors = &batchErrors{"list", b.Problems}
	}
	if b.Final() {
		o.OutputFileID, o.ErrorFileID = orNull(b.Output.FileID), orNull(b.Errors.FileID)
	}
	switch ended := unixOrNull(b.EndedAt); o.Status {
	case batches.Finalizing:
		o.FinalizingAt = ended
	case batches.Completed:
		o.FinalizingAt, o.CompletedAt = ended, ended
	case batches.Failed:
		o.FailedAt = ended
	case batches.Expired:
		o.ExpiredAt = ended
	case batches.Cancelled:
		o.CancelledAt = ended
	}
	return o
}

func orNull(text string) *string {
	if text == "" {
		return nil
	}
	return &text
}

func unixOrNull(t time.Time) *int64 {
	if t.IsZero() {
		return nil
	}
	return new(t.Unix())
}

func (a *api) createBatch(w http.ResponseWriter, r *http.Request, b *buffer) error {
	order, err := decodeOrder(b.bytes, time.Now().UTC())
	if err != nil {
		return err
	}
	order.Owner, order.Screened, order.Allowance = auth.FromContext(r.Context()).Holder(), viewer(r) != "", infer.AllowanceOf(r.Context())
	batch, err := a.batches.Create(r.Context(), viewer(r), order)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, newBatchObject(batch))
}

// oneBatch is the handler that answers with the batch in the path, as act gives it.
func (a *api) oneBatch(act func(*batches.Store, context.Context, batches.Viewer, string) (*batches.Batch, error)) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		batch, err := act(a.batches, r.Context(), viewer(r), chi.URLParam(r, "id"))
		if err != nil {
			return err
		}
		return writeJSON(w, http.StatusOK, newBatchObject(batch))
	}
}

func (a *api) listBatches(w http.ResponseWriter, r *http.Request) error {
	query, err := pageQuery(r, usualBatchesPage, maxBatchesPage)
	if err != nil {
		return err
	}
	found, more, err := a.batches.Batches(r.Context(), viewer(r), query)
	if err != nil {
		return err
	}
	return writePage(w, found, more, func(b *batches.Batch) (string, batchObject) { return b.ID, newBatchObject(b) })
}
