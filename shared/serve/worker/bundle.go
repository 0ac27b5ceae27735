package worker

import (
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// answer is the final frame of a request, on its way to another process.
type answer struct {
	frame   wire.Frame
	message *liveMessage
}

// bundles reports whether a job's answer is to share a message with the others of its run. That of a queued request does
// so under a backlog, where messages are most of a quick model's cost. It might be overtaken, which an ordered model forbids.
func (m *liveMessage) bundles(j *job, frame wire.Frame) bool {
	far, queued := m.direct != nil && m.direct.near == nil, m.delivery != nil && m.backlog && !m.target.Version.Ordered
	return (far || queued) && j.company > 1 && frame.Size() <= wire.MaxBundlePart
}

// sendBundles publishes the answers that were coalesced for one caller, and only then ends their requests.
func (w *Worker) sendBundles(subject string, answers []answer) {
	maxSize := min(payload.Room(w.Conn), wire.MaxBundleSize)
	frames := make(wire.Frames, 0, len(answers))
	for len(answers) > 0 {
		frames = frames[:0]
		var version int
		var room wire.Room
		for size := 0; len(frames) < len(answers); {
			a := answers[len(frames)]
			size += a.frame.Size()
			if size > maxSize && len(frames) > 0 {
				break
			}
			if number := a.message.target.Version.Number; a.message.direct != nil && number != version {
				version, room = number, w.direct.Room(number)
			}
			a.frame.Room = room
			frames = append(frames, a.frame)
		}
		err := w.Conn.Send(subject, "", frames.EncodeIn)
		for _, a := range answers[:len(frames)] {
			if err != nil {
				a.message.unanswered.Store(true)
			}
			a.message.end()
		}
		answers = answers[len(frames):]
	}
}
