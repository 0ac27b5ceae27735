package httpapi

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"mime/multipart"
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/batches"
)

// This file serves OpenAI's /v1/files. A file passes through the gateway a chunk at a time, in both directions.

const (
	// transferMemory is reserved for each upload or download.
	transferMemory = 1 << 20
	// formRoom is what an upload's body may have besides its file.
	formRoom = 64 << 10
	// maxFormField bounds a field of that form, and the file's name.
	maxFormField = 512
	maxFilesPage = 10_000
)

type fileObject struct {
	ID        string `json:"id"`
	Object    string `json:"object"`
	Bytes     int64  `json:"bytes"`
	CreatedAt int64  `json:"created_at"`
	ExpiresAt int64  `json:"expires_at"`
	Filename  string `json:"filename"`
	Purpose   string `json:"purpose"`
	// Status is always "processed", which clients wait for.
	Status string `json:"status"`
}

func newFileObject(f *batches.File) fileObject {
	return fileObject{f.ID, "file", f.Content.Bytes, f.CreatedAt.Unix(), f.ExpiresAt.Unix(), f.Name, f.Purpose, "processed"}
}

func viewer(r *http.Request) batches.Viewer {
	return batches.Viewer(auth.FromContext(r.Context()).Confinement())
}

// transferring bounds the uploads and downloads that run at once, by the gateway's memory for requests.
func (a *api) transferring(next handler) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		reservation := a.reserve(r, "")
		defer reservation.Release()
		if err := reservation.Take(transferMemory); err != nil {
			return err
		}
		return next(w, r)
	}
}

// uploadForm is what has been read of an upload. Its fields may come before the file or after it.
type uploadForm struct {
	fields   map[string]string
	filename string
	upload   *batches.Upload
}

func (a *api) uploadFile(w http.ResponseWriter, r *http.Request) error {
	if r.ContentLength > batches.MaxFileSize+formRoom {
		return batches.CheckFileSize(r.ContentLength - formRoom)
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && !strings.EqualFold(encoding, "identity") {
		return infer.Errorf(infer.InvalidInput, "an upload cannot have the Content-Encoding %.40q; send it as it is", encoding)
	}
	paced := &pacedBody{body: r.Body, controller: http.NewResponseController(w), giveUp: time.Now().Add(uploadTime), ended: r.ContentLength == 0}
	request := *r
	request.Body = io.NopCloser(io.LimitReader(paced, batches.MaxFileSize+formRoom))
	parts, err := request.MultipartReader()
	if err != nil {
		return infer.Errorf(infer.InvalidInput, "the body must be multipart/form-data, as from `curl -F purpose=batch -F file=@requests.jsonl`")
	}
	form := uploadForm{fields: map[string]string{}}
	err = a.readUpload(r, parts, &form)
	if form.upload != nil {
		defer form.upload.Close(r.Context())
	}
	if err != nil {
		return err
	}
	life, err := form.check()
	if err != nil {
		return err
	}
	file, err := form.upload.Keep(r.Context(), form.filename, life)
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, newFileObject(file))
}

func (a *api) readUpload(r *http.Request, parts *multipart.Reader, form *uploadForm) error {
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // A form that breaks off wraps io.EOF, and only a whole one gives it bare.
			return nil
		}
		if err != nil {
			return brokenForm(err)
		}
		switch name := part.FormName(); name {
		case "file":
			if form.upload != nil {
				return infer.Errorf(infer.InvalidInput, `the form has more than one "file"; upload them one by one`)
			}
			form.filename = cmp.Or(part.FileName(), "upload")
			form.upload, err = a.batches.Upload(r.Context(), auth.FromContext(r.Context()).Holder(), formPart{part}, max(r.ContentLength, 0))
		case "purpose", "expires_after[anchor]", "expires_after[seconds]":
			var value []byte
			value, err = io.ReadAll(io.LimitReader(formPart{part}, maxFormField))
			form.fields[name] = string(value)
		}
		if err != nil {
			return err
		}
	}
}

// formPart blames the caller for a part that cannot be read.
type formPart struct{ io.Reader }

func (p formPart) Read(into []byte) (int, error) {
	n, err := p.Reader.Read(into)
	if err != nil && !errors.Is(err, io.EOF) {
		err = brokenForm(err)
	}
	return n, err
}

func brokenForm(err error) error {
	return infer.Errorf(infer.InvalidInput, "the form is malformed, or broke off: %v", err)
}

// check gives how long the file is to be kept.
func (f *uploadForm) check() (time.Duration, error) {
	switch purpose := f.fields["purpose"]; {
	case f.upload == nil:
		return 0, infer.Errorf(infer.InvalidInput, `the form has no "file"`)
	case len(f.filename) > maxFormField:
		return 0, infer.Errorf(infer.InvalidInput, "the file's name has %d bytes; the limit is %d", len(f.filename), maxFormField)
	case purpose != batches.PurposeInput:
		return 0, infer.Errorf(infer.InvalidInput, `"purpose" is %.40q; give %q, since files serve only as the input of batches`, purpose, batches.PurposeInput)
	}
	return fileLife("expires_after", f.fields["expires_after[anchor]"], f.fields["expires_after[seconds]"])
}

// fileLife reads the parts of OpenAI's expiration policy, which has the given name in its request.
func fileLife(name, anchor, seconds string) (time.Duration, error) {
	if anchor == "" && seconds == "" {
		return batches.LongestLife, nil
	}
	if anchor != "" && anchor != "created_at" {
		return 0, infer.Errorf(infer.InvalidInput, `the anchor of %s is %.40q; give "created_at"`, name, anchor)
	}
	least, most := int(batches.ShortestLife.Seconds()), int(batches.LongestLife.Seconds())
	n, err := strconv.Atoi(seconds)
	if err != nil || n < least || n > most {
		return 0, infer.Errorf(infer.InvalidInput, "the seconds of %s are %.40q; give a whole number from %d to %d", name, seconds, least, most)
	}
	return time.Duration(n) * time.Second, nil
}

// pageQuery reads the query of one of OpenAI's lists.
func pageQuery(r *http.Request, usual, most int) (batches.Query, error) {
	values, err := parseQuery(r)
	if err != nil {
		return batches.Query{}, err
	}
	order, limit := cmp.Or(values.Get("order"), "desc"), cmp.Or(values.Get("limit"), strconv.Itoa(usual))
	query := batches.Query{After: values.Get("after"), Oldest: order == "asc"}
	if order != "asc" && order != "desc" {
		return query, infer.Errorf(infer.InvalidInput, "order is %.40q; give asc or desc", order)
	}
	query.Limit, err = strconv.Atoi(limit)
	if err != nil || query.Limit < 1 || query.Limit > most {
		return query, infer.Errorf(infer.InvalidInput, "limit is %.40q; give a whole number from 1 to %d", limit, most)
	}
	return query, nil
}

// listPage is a page of one of OpenAI's lists.
type listPage[T any] struct {
	Object  string  `json:"object"`
	Data    []T     `json:"data"`
	FirstID *string `json:"first_id"`
	LastID  *string `json:"last_id"`
	HasMore bool    `json:"has_more"`
}

// writePage answers with such a page. show gives an item's id and its public form.
func writePage[Stored, Shown any](w http.ResponseWriter, items []Stored, more bool, show func(Stored) (string, Shown)) error {
	page := listPage[Shown]{Object: "list", Data: []Shown{}, HasMore: more}
	for _, item := range items {
		id, shown := show(item)
		page.Data, page.FirstID, page.LastID = append(page.Data, shown), cmp.Or(page.FirstID, &id), &id
	}
	return writeJSON(w, http.StatusOK, page)
}

func (a *api) listFiles(w http.ResponseWriter, r *http.Request) error {
	query, err := pageQuery(r, maxFilesPage, maxFilesPage)
	if err != nil {
		return err
	}
	files, more, err := a.batches.Files(r.Context(), viewer(r), r.URL.Query().Get("purpose"), query)
	if err != nil {
		return err
	}
	return writePage(w, files, more, func(f *batches.File) (string, fileObject) { return f.ID, newFileObject(f) })
}

func (a *api) getFile(w http.ResponseWriter, r *http.Request) error {
	file, err := a.batches.File(r.Context(), viewer(r), chi.URLParam(r, "id"))
	if err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, newFileObject(file))
}

func (a *api) fileContent(w http.ResponseWriter, r *http.Request) error {
	file, err := a.batches.File(r.Context(), viewer(r), chi.URLParam(r, "id"))
	if err != nil {
		return err
	}
	// The content is a user's, so no browser may take it for a page.
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Content-Disposition", fmt.Sprintf(`attachment; filename="%s.jsonl"`, file.ID))
	w.Header().Set("Content-Length", strconv.FormatInt(file.Content.Bytes, 10))
	written, err := io.Copy(w, a.batches.Open(r.Context(), file.Content))
	if err != nil && written == 0 {
		w.Header().Del("Content-Length")
		w.Header().Del("Content-Disposition")
		return err
	}
	return nil // After a later error, the body is shorter than its length, which clients report.
}

func (a *api) deleteFile(w http.ResponseWriter, r *http.Request) error {
	id := chi.URLParam(r, "id")
	if err := a.batches.DeleteFile(r.Context(), viewer(r), id); err != nil {
		return err
	}
	return writeJSON(w, http.StatusOK, map[string]any{"id": id, "object": "file", "deleted": true})
}
