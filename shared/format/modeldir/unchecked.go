package modeldir

import (
	"fmt"
	"log/slog"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// LeaveUnchecked is for a Reader that could complete the version only by running code, which NoCode forbids.
// What rests on the signature is then not checked, here or in the ensembles above, and the version cannot be pushed.
func (b *Builder) LeaveUnchecked(reason string) { b.draft.leaveUnchecked(b.Number, reason) }

// IsUnchecked reports whether LeaveUnchecked has been called.
func (b *Builder) IsUnchecked() bool { return b.draft.Unchecked[b.Number] != "" }

func (d *draft) leaveUnchecked(version int, reason string) {
	if d.Unchecked == nil {
		d.Unchecked = map[int]string{}
	}
	d.Unchecked[version] = reason
}

// inheritUnchecked reports whether an ensemble has a step whose signature is unknown, and then marks it too.
func (f *finisher) inheritUnchecked(d *draft, v *spec.Version) bool {
	for _, step := range v.ModelSteps() {
		if called, local := f.drafts[step.Model]; local && len(called.Unchecked) > 0 {
			d.leaveUnchecked(v.Number, fmt.Sprintf("step %q calls %q, whose signature is not known", step.Name, step.Model))
			return true
		}
	}
	return false
}

func (o Options) logger() *slog.Logger {
	if o.Log == nil {
		return slog.New(slog.DiscardHandler)
	}
	return o.Log
}

// IsLocal reports whether a file is on this machine, so that LocalPath downloads nothing.
func (s *FileSet) IsLocal(name string) bool { return s.byName[name].local != "" }
