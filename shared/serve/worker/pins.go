package worker

import (
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// route calls run with each job's target, which for a job that is pinned to another revision is not the
// serving one. Jobs keep their order. Those whose revision this slot does not have are refused.
func (s *slot) route(serving *Target, jobs []*job, run func(*Target, []*job)) {
	for len(jobs) > 0 {
		target := serving
		if pins := jobs[0].Pins(); !serving.takes(pins) {
			target = s.worker.acquirePinned(serving, pins, s.index)
		}
		if target == nil {
			jobs[0].refuse(errSuperseded(serving.Version))
			jobs = jobs[1:]
			continue
		}
		n := 1
		for n < len(jobs) && target.takes(jobs[n].Pins()) && (target == serving || jobs[n].Pins() != "") {
			n++
		}
		run(target, jobs[:n])
		if target != serving {
			target.users.Done()
		}
		jobs = jobs[n:]
	}
}

func (t *Target) takes(pins infer.Pins) bool { return t.AnyRevision || pins.Allow(t.Version.Revision) }

// acquirePinned is acquire for the revision that pins ask for. Jobs have been checked
// against the serving revision, so it must have the same signature.
func (w *Worker) acquirePinned(serving *Target, pins infer.Pins, slot int) *Target {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, target := range slices.Concat(w.targets, w.standbys) {
		v := target.Version
		if v.Number == serving.Version.Number && pins.Allow(v.Revision) && v.SameSignature(serving.Version) && slot < len(target.Handlers) {
			target.users.Add(1)
			return target
		}
	}
	return nil
}

// checkRequest does not blame a request that was made for another revision, whose signature a forced push has changed.
func checkRequest(v *spec.Version, request *infer.Request) error {
	err := v.CheckRequest(request)
	if err != nil && !request.Pins().Allow(v.Revision) {
		return errSuperseded(v)
	}
	return err
}

func errSuperseded(v *spec.Version) *infer.Error {
	return infer.Errorf(infer.Superseded, "this step was meant for another revision of %v; its ensemble runs it again", v)
}
