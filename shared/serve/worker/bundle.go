package worker

import (
	"github.com/jetinfer/jetinfer/shared/mesh/payload"
	"github.com/jetinfer/jetinfer/shared/mesh/wire"
)

// A bundle is one message with several small requests, and spares the broker most of its work under load. But it goes
// to one replica whole, so callers send bundles only while replies invite them, which they do when requests arrive
// together and the target would take a bundle in one go. The answers to a bundle are coalesced in the same way.

func (t *Target) welcomesBundles() bool {
	if t.Version.RunsOnce() || t.Version.CanStream() || t.Version.Ordered {
		return false
	}
	return t.Admits >= 2*wire.MaxBundleRequests || t.Batch != nil && t.live.usualRun() < quickRun
}

func (m *liveMessage) isBundle() bool { return len(m.Requests) > 1 }

// answer is the final frame of a bundled request, on its way out.
type answer struct {
	frame   wire.Frame
	message *liveMessage
}

// sendTogether publishes the answers that were coalesced for one caller, and only then ends their requests.
func (w *Worker) sendTogether(subject string, answers []answer) {
	maxSize := min(payload.Room(w.Conn), wire.MaxBundleSize)
	frames := make(wire.Frames, 0, len(answers))
	for len(answers) > 0 {
		frames = frames[:0]
		for size := 0; len(frames) < len(answers); {
			frame := answers[len(frames)].frame
			size += frame.Size()
			if size > maxSize && len(frames) > 0 {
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
