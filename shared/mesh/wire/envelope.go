package wire

import (
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// Every message starts with its kind and its format version. Numbers are
// little-endian, and text follows its uint32 length.
const (
	kindEnvelope  = 'Q'
	kindFrames    = 'A'
	kindTask      = 'T'
	formatVersion = 1
	// maxVersionsAhead keeps text that starts with a kind's letter from being left in its queue for a later release.
	maxVersionsAhead = 7
	// minPartSize is less than any request or frame takes, and so bounds the count that a sender may claim.
	minPartSize = 24
)

// MaxNameLength bounds the inbox, request id and object name that a sender chooses. A broker
// closes for good the connection that uses too long a subject, and a reply must fit its message.
const MaxNameLength = 512

// MaxRequests bounds the requests of one envelope, each of which may cost a replica a look into the payload bucket.
const MaxRequests = 1024

// Stored points to tensors that were too large for their message and are in a
// payload bucket, in their binary form. The zero value means that they are inline.
type Stored struct {
	Name string `json:"name"`
	Size int64  `json:"size"`
}

// Envelope is the body of a queued message.
type Envelope struct {
	// Inbox is the token of the sender's ReplySubject. It is empty for a task.
	Inbox    string
	Requests []Request
}

// Request is a request in an envelope.
type Request struct {
	infer.Request
	Stored Stored
}

// Frame is one reply to a request.
type Frame struct {
	infer.Reply
	RequestID string
	// Number counts the frames of one request from 0.
	Number int
	Stored Stored
	// Heartbeat marks a frame that only says that a replica has the request. It has no number.
	Heartbeat bool
	// Backlog means that other requests were left waiting when this one, or a step of it, was taken.
	Backlog bool
	// Declined and Room are for the direct lane only. A frame that declines has nothing else: its request must be queued.
	Declined bool
	Room     Room
}

// The bits of a frame's flags.
const (
	flagFinal = 1 << iota
	flagHeartbeat
	// flagReport means that a report follows the tensors, as JSON.
	flagReport
	flagBacklog
	_ // Earlier releases read this bit as leave to queue several requests in one message.
	flagDeclined
	// flagRoom means that the replica's room ends the frame.
	flagRoom
)

// Size is an upper bound on the length of the encoded envelope.
func (e Envelope) Size() int {
	size := 16 + len(e.Inbox)
	for _, r := range e.Requests {
		size += r.Size()
	}
	return size
}

// Size is an upper bound on what the request adds to an envelope.
func (r Request) Size() int {
	size := 40 + len(r.ID) + len(r.Parameters) + len(r.Stored.Name) + tensor.BinarySize(r.Inputs)
	for key, value := range r.Headers {
		size += 8 + len(key) + len(value)
	}
	if r.Stream {
		size += streamEntrySize
	}
	for _, name := range r.Outputs {
		size += 4 + len(name)
	}
	return size
}

// Encode returns the message body.
func (e Envelope) Encode() []byte { return e.EncodeIn(nil) }

// EncodeIn is Encode that may overwrite spare.
func (e Envelope) EncodeIn(spare []byte) []byte {
	buf := append(slices.Grow(spare[:0], e.Size()), kindEnvelope, formatVersion)
	buf = appendCount(appendText(buf, e.Inbox), len(e.Requests))
	for _, r := range e.Requests {
		var deadline int64
		if !r.Deadline.IsZero() {
			deadline = r.Deadline.UnixMicro()
		}
		buf = binary.LittleEndian.AppendUint64(appendText(buf, r.ID), uint64(deadline))
		buf = r.appendHeaders(appendText(buf, string(r.Parameters)))
		buf = appendCount(buf, len(r.Outputs))
		for _, name := range r.Outputs {
			buf = appendText(buf, name)
		}
		buf = appendTensors(buf, r.Stored, r.Inputs)
	}
	return buf
}

// A stream is marked by an entry among the request's headers, where it leaves the format of all other requests, which
// tasks store, as it is. Its value is StartBy in Unix microseconds, or empty.
const (
	streamEntry     = ":stream"
	streamEntrySize = 8 + len(streamEntry) + 20
)

func (r *Request) appendHeaders(buf []byte) []byte {
	if r.Stream {
		startBy := ""
		if !r.StartBy.IsZero() {
			startBy = strconv.FormatInt(r.StartBy.UnixMicro(), 10)
		}
		buf = appendText(appendText(appendCount(buf, len(r.Headers)+1), streamEntry), startBy)
	} else {
		buf = appendCount(buf, len(r.Headers))
	}
	for key, value := range r.Headers {
		buf = appendText(appendText(buf, key), value)
	}
	return buf
}

func (r *Request) setHeader(key, value string) {
	if key == streamEntry {
		r.Stream = true
		if startBy, err := strconv.ParseInt(value, 10, 64); err == nil {
			r.StartBy = time.UnixMicro(startBy)
		}
		return
	}
	if r.Headers == nil {
		r.Headers = map[string]string{}
	}
	r.Headers[key] = value
}

// DecodeEnvelope reads a message body. The tensors are valid and share its memory.
func DecodeEnvelope(body []byte) (Envelope, error) {
	in := newReader(body, kindEnvelope)
	e := Envelope{Inbox: in.name()}
	if !isToken(e.Inbox) {
		return Envelope{}, errors.New("the envelope's inbox is not one subject token")
	}
	count := in.count()
	if count > MaxRequests {
		return Envelope{}, fmt.Errorf("the envelope has %d requests; the limit is %d", count, MaxRequests)
	}
	e.Requests = slices.Grow(e.Requests, min(count, len(in.rest)/minPartSize))
	for ; count > 0 && in.err == nil; count-- {
		var r Request
		r.ID = in.name()
		if deadline := int64(in.uint64()); deadline != 0 {
			r.Deadline = time.UnixMicro(deadline)
		}
		r.Parameters = infer.Parameters(in.text())
		for n := in.count(); n > 0 && in.err == nil; n-- {
			key := in.text()
			r.setHeader(key, in.text())
		}
		for n := in.count(); n > 0 && in.err == nil; n-- {
			r.Outputs = append(r.Outputs, in.text())
		}
		r.Stored, r.Inputs = in.tensors()
		e.Requests = append(e.Requests, r)
	}
	return e, in.finish()
}

// Size is an upper bound on the length of the frame, encoded alone.
func (f Frame) Size() int {
	size := 56 + len(f.RequestID) + len(f.Stored.Name) + tensor.BinarySize(f.Outputs)
	if f.Err != nil {
		size += len(f.Err.Code) + len(f.Err.Message)
	}
	if f.Report != nil {
		size += reportSize(f.Report)
	}
	return size
}

// reportSize allows for JSON's keys and numbers, and for names in which every byte is escaped.
func reportSize(report *infer.Report) int {
	const perEntry, perByte = 192, 6
	size := perEntry + perByte*len(report.Parameters)
	for step, members := range report.Members {
		size += perEntry + perByte*len(step)
		for _, member := range members {
			size += perByte * (len(member) + 1)
		}
	}
	for _, source := range report.Sources.Models {
		size += perEntry + perByte*(len(source.Model)+len(source.Revision))
	}
	for _, timing := range report.Timings {
		size += perEntry + perByte*len(timing.Step) + len(timing.Model)
	}
	return size
}

// EncodeFrames returns the body of a reply message.
func EncodeFrames(frames ...Frame) []byte { return Frames(frames).EncodeIn(nil) }

// Frames are those of one reply message.
type Frames []Frame

// EncodeIn is EncodeFrames that may overwrite spare.
func (frames Frames) EncodeIn(spare []byte) []byte {
	size := 0
	for _, f := range frames {
		size += f.Size()
	}
	buf := appendCount(append(slices.Grow(spare[:0], size), kindFrames, formatVersion), len(frames))
	for _, f := range frames {
		var flags byte
		if f.Final {
			flags |= flagFinal
		}
		if f.Heartbeat {
			flags |= flagHeartbeat
		}
		if f.Report != nil {
			flags |= flagReport
		}
		if f.Backlog {
			flags |= flagBacklog
		}
		if f.Declined {
			flags |= flagDeclined
		}
		if f.Room != (Room{}) {
			flags |= flagRoom
		}
		buf = append(appendCount(appendText(buf, f.RequestID), f.Number), flags)
		var failure infer.Error
		if f.Err != nil {
			failure = *f.Err
		}
		buf = appendText(appendText(buf, string(failure.Code)), failure.Message)
		buf = appendTensors(buf, f.Stored, f.Outputs)
		if f.Report != nil {
			report, _ := json.Marshal(f.Report) // It holds only text and finite numbers.
			buf = appendText(buf, string(report))
		}
		if flags&flagRoom != 0 {
			buf = appendCount(appendCount(buf, f.Room.Free), f.Room.Held)
		}
	}
	return buf
}

// DecodeFrames reads a reply message. The tensors are valid and share its memory.
func DecodeFrames(body []byte) ([]Frame, error) {
	in := newReader(body, kindFrames)
	count := in.count()
	frames := slices.Grow([]Frame(nil), min(count, MaxRequests, len(in.rest)/minPartSize))
	for ; count > 0 && in.err == nil; count-- {
		f := Frame{RequestID: in.text(), Number: in.count()}
		flags := in.take(1)[0]
		f.Final, f.Heartbeat = flags&flagFinal != 0, flags&flagHeartbeat != 0
		f.Backlog, f.Declined = flags&flagBacklog != 0, flags&flagDeclined != 0
		if code, message := in.text(), in.text(); code != "" {
			f.Err = &infer.Error{Code: infer.Code(code), Message: message}
		}
		f.Stored, f.Outputs = in.tensors()
		if flags&flagReport != 0 {
			if report := in.text(); in.err == nil {
				in.err = json.Unmarshal([]byte(report), &f.Report)
			}
		}
		if flags&flagRoom != 0 {
			f.Room = Room{Free: in.count(), Held: in.count()}
		}
		frames = append(frames, f)
	}
	return frames, in.finish()
}

// EncodeTask returns the body of a task's queue entry or record: its description, which
// is JSON, and then its envelope or frames, if any.
func EncodeTask(description, content []byte) []byte {
	buf := append(make([]byte, 0, 8+len(description)+len(content)), kindTask, formatVersion)
	return append(appendText(buf, string(description)), content...)
}

// DecodeTask reads what EncodeTask wrote.
func DecodeTask(body []byte) (description, content []byte, err error) {
	in := newReader(body, kindTask)
	description = []byte(in.text())
	return description, in.rest, in.err
}

func isToken(text string) bool {
	for _, c := range []byte(text) {
		if (c < '0' || c > '9') && (c < 'A' || c > 'Z') && (c < 'a' || c > 'z') {
			return false
		}
	}
	return true
}
