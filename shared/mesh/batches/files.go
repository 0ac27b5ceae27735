package batches

import (
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/queue"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

const (
	// MaxFileSize bounds an upload.
	MaxFileSize = 200 << 20
	// LongestLife is how long a file is kept, unless its owner asks for less. So is a batch, once it has ended.
	LongestLife = 30 * 24 * time.Hour
	// ShortestLife is the least that an owner may ask for.
	ShortestLife = time.Hour

	// PurposeInput is that of every upload.
	PurposeInput = "batch"
	// PurposeOutput is that of a batch's output and error files.
	PurposeOutput = "batch_output"

	filePrefix = "file-"
	// roomStep is how much of an upload is stored between two looks at the storage.
	roomStep = 4 << 20
)

// The places of the tokens in the subjects of wire.BatchFile, wire.BatchOpen and wire.BatchEnded.
const (
	atID, atContent          = 1, 2
	atFileSize, atFileExpiry = 3, 4
	atBatchExpiry            = 2
)

// File describes a file, and never changes. Its JSON form is stored data.
type File struct {
	stamp
	ID string `json:"id"`
	// Owner is the name of its key, and empty where there are none.
	Owner     string    `json:"owner,omitempty"`
	Name      string    `json:"name"`
	Purpose   string    `json:"purpose"`
	Content   Content   `json:"content"`
	CreatedAt time.Time `json:"created_at"`
	ExpiresAt time.Time `json:"expires_at"`
}

func (f *File) subject() string {
	return wire.BatchFile.Subject(ownerToken(f.Owner), f.ID, f.Content.Name, strconv.FormatInt(f.Content.Bytes, 10), unixToken(f.ExpiresAt))
}

// CheckFileSize refuses an upload that is too large.
func CheckFileSize(size int64) error {
	if size > MaxFileSize {
		return infer.Errorf(infer.TooLarge, "the file has %d bytes or more; the limit is %d, so split it", size, MaxFileSize)
	}
	return nil
}

// Upload is content that is not a file yet. Keep makes it one, and Close must follow in any case.
type Upload struct {
	store   *Store
	owner   string
	content Content
	// kept is set once the description may have been stored.
	kept bool
}

// Upload stores what source has. expected is about its size, or 0 if that is not known. An error of source is passed on.
func (s *Store) Upload(ctx context.Context, owner string, source io.Reader, expected int64) (*Upload, error) {
	if err := s.checkUpload(ctx, owner, 0, expected); err != nil {
		return nil, err
	}
	err := s.exchange(ctx, func(ctx context.Context) error { return queue.EnsureStream(ctx, s.conn.JS, wire.BatchesStreamConfig()) })
	if err != nil {
		return nil, broker.Explain(err)
	}
	u := &Upload{store: s, owner: owner, content: Content{Name: newToken(time.Now())}}
	if err := u.fill(ctx, source); err != nil {
		u.Close(ctx)
		return nil, err
	}
	return u, nil
}

func (u *Upload) fill(ctx context.Context, source io.Reader) error {
	var read, checked int64
	chunks := u.store.newAppender(&u.content, func(ctx context.Context, subject string, chunk []byte) error {
		var err error
		if u.content.Bytes-checked >= roomStep {
			checked = u.content.Bytes
			err = u.store.checkUpload(ctx, u.owner, checked, 0)
		}
		if err == nil {
			_, err = u.store.write(ctx, subject, chunk)
		}
		return err
	})
	for buffer := make([]byte, 32<<10); ; {
		n, err := source.Read(buffer)
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		read += int64(n)
		if err := CheckFileSize(read); err != nil {
			return err
		}
		if err := chunks.append(ctx, buffer[:n]); err != nil {
			return err
		}
		if err != nil {
			return chunks.flush(ctx)
		}
	}
}

// Keep makes a file that expires after life.
func (u *Upload) Keep(ctx context.Context, name string, life time.Duration) (*File, error) {
	if err := u.store.checkUpload(ctx, u.owner, u.content.Bytes, 0); err != nil {
		return nil, err
	}
	now := time.Now().UTC()
	if now.Sub(tokenTime(u.content.Name)) > orphanAge/2 {
		return nil, infer.Errorf(infer.Unavailable, "the upload took more than %v; send it again", orphanAge/2)
	}
	file := &File{
		stamp: stamp{format}, ID: filePrefix + newToken(now), Owner: u.owner, Name: name, Purpose: PurposeInput,
		Content: u.content, CreatedAt: now, ExpiresAt: now.Add(life),
	}
	u.kept = true
	if _, err := u.store.write(ctx, file.subject(), encode(file)); err != nil {
		return nil, err
	}
	u.store.announce("")
	return file, nil
}

// Close deletes content that was not kept, even if ctx has ended.
func (u *Upload) Close(ctx context.Context) {
	if !u.kept {
		_ = u.store.purgeContent(context.WithoutCancel(ctx), u.content.Name) // Or a sweep does.
	}
}

// File gives NotFound for one that has expired, or is another key's.
func (s *Store) File(ctx context.Context, viewer Viewer, id string) (*File, error) {
	missing := infer.Errorf(infer.NotFound, "there is no file %.100q; it may have expired", id)
	if !isID(id, filePrefix) {
		return nil, missing
	}
	msg, err := s.readSurely(ctx, wire.BatchFile.Subject(viewer.token(), id, wire.Any, wire.Any, wire.Any))
	if err != nil {
		return nil, err
	}
	if msg == nil || passed(wire.BatchFile.Tokens(msg.Subject)[atFileExpiry], time.Now()) {
		return nil, missing
	}
	file := &File{}
	return file, decode(msg, file)
}

func (s *Store) listFiles(ctx context.Context, owner string) ([][]string, error) {
	return s.list(ctx, wire.BatchFile, owner, wire.Any, wire.Any, wire.Any, wire.Any)
}

// Files gives a page of the files that have a purpose, or of all if that is empty.
func (s *Store) Files(ctx context.Context, viewer Viewer, purpose string, query Query) (files []*File, more bool, err error) {
	if err := checkCursor(query, filePrefix); err != nil {
		return nil, false, err
	}
	listed, err := s.listFiles(ctx, viewer.token())
	if err != nil {
		return nil, false, err
	}
	return page(column(listed, atID), query, func(id string) (*File, error) {
		file, err := s.File(ctx, viewer, id)
		if err != nil || purpose != "" && file.Purpose != purpose {
			return nil, err
		}
		return file, nil
	})
}

func column(subjects [][]string, at int) []string {
	tokens := make([]string, len(subjects))
	for i, subject := range subjects {
		tokens[i] = subject[at]
	}
	return tokens
}

// DeleteFile does not disturb a batch that reads the file. Its content then goes when the batch ends.
func (s *Store) DeleteFile(ctx context.Context, viewer Viewer, id string) error {
	file, err := s.File(ctx, viewer, id)
	if err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx)
	if err := s.purge(ctx, file.subject()); err != nil {
		return err
	}
	_ = s.dropUnused(ctx, file.Content.Name) // Or a sweep does.
	return nil
}
