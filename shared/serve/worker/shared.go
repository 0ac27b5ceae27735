package worker

import (
	"time"

	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// quickRun is the longest run at which messages are a cost worth saving. Slower work is better spread over replicas.
const quickRun = 20 * time.Millisecond

// welcomesSharing reports whether the target would take in one go the requests that share a message.
func (t *Target) welcomesSharing() bool {
	if t.Version.RunsOnce() || t.Version.Ordered {
		return false
	}
	return t.Admits >= 2*wire.MaxBundleRequests || t.Batch != nil && time.Duration(t.runTime.mean.Load()) < quickRun
}

// shared reports whether the message holds several requests.
func (m *liveMessage) shared() bool { return len(m.Requests) > 1 }

// answer is the final frame of a request of a shared message, on its way out.
type answer struct {
	frame   wire.Frame
	message *liveMessage
}

// sendTogether publishes answers that have piled up for one caller, and only then ends their requests.
func (w *Worker) sendTogether(subject string, answers []answer) {
	maxSize := min(payload.Room(w.Conn), wire.MaxBundleSize)
	frames := make(wire.Frames, 0, len(answers))
	for len(answers) > 0 {
		frames = frames[:0]
		for size := 0; len(frames) < len(answers); {
			frame := answers[len(frames)].frame
			if size += frame.Size(); size > maxSize && len(frames) > 0 {
				break
			}
			frames = append(frames, frame)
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
