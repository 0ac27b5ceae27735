package monitor

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Severity says how much a finding matters.
type Severity string

// The severities. Their names are public.
const (
	// Error means that calls fail or will, or that a push did not take effect.
	Error Severity = "error"
	// Warning means that calls wait, or that a part is broken while the rest serves.
	Warning Severity = "warning"
	// Note needs nobody to act.
	Note Severity = "note"
)

// Finding says in words what is slow or broken, and why. Its JSON form is public.
type Finding struct {
	// Kind and the first of Models identify it.
	Kind     string   `json:"kind"`
	Severity Severity `json:"severity"`
	// Models has the model at fault, and then the ensembles that it holds up. A finding about the broker or a folder has none.
	Models []string `json:"models"`
	Title  string   `json:"title"`
	Detail string   `json:"detail"`
	// Command starts a replica, where that would help.
	Command string `json:"command,omitempty"`
}

func (s *scene) findings() []Finding {
	found := []Finding{}
	if !s.current {
		found = append(found, Finding{
			Kind: "queues_unknown", Severity: Warning, Models: []string{},
			Title: "The queues cannot be read", Detail: "The broker does not say what is waiting, so backlogs are unknown.",
		})
	}
	if s.diskFull { // The broker cannot store the notice of a push that fails for this.
		found = append(found, Finding{
			Kind: "disk_full", Severity: Error, Models: []string{},
			Title: "The broker's disk is full", Detail: "Pushes and tasks are refused until space is freed.",
		})
	}
	for _, push := range slices.Backward(s.failedPushes) {
		found = append(found, s.failedPush(push))
	}
	// Causes come before what follows from them.
	for _, find := range []func(*demand) *Finding{s.failedLoad, s.unserved, s.cannotRun, s.waitsForReplica, s.failing, s.overloaded} {
		for _, model := range s.models {
			if finding := find(s.demands[model.Name]); finding != nil {
				finding.Models = slices.Insert(finding.Models, 0, model.Name)
				found = append(found, *finding)
			}
		}
	}
	order := []Severity{Error, Warning, Note}
	slices.SortStableFunc(found, func(a, b Finding) int {
		return cmp.Or(slices.Index(order, a.Severity)-slices.Index(order, b.Severity), len(b.Models)-len(a.Models))
	})
	return found
}

func brokerSilent() Finding {
	return Finding{
		Kind: "broker_silent", Severity: Error, Models: []string{},
		Title: "The broker does not answer", Detail: "Nothing is known of the models until it does.",
	}
}

func (s *scene) failedPush(push registry.FailedPush) Finding {
	found := Finding{Kind: "push_failed", Severity: Error, Models: []string{push.Model}, Title: "The last push of " + push.Model + " failed"}
	outcome := "What was serving still serves."
	switch {
	case push.Model == "":
		found.Models, found.Title = []string{}, "The last push failed"
		outcome += " Any good push ends this notice."
	case spec.CheckName(push.Model) != nil: // It is a folder's name, which a shell might act on.
		outcome = "The model is not in the mesh; `jetinfer remove` with that name ends this notice."
	case s.demands[push.Model] == nil:
		outcome = fmt.Sprintf("The model is not in the mesh; `%s` ends this notice.", status.CommandFor("remove", push.Model))
	}
	found.Detail = fmt.Sprintf("Pushed from %s at %s UTC. %s\n%s", push.Origin, push.Time.UTC().Format(time.DateTime), outcome, push.Error)
	return found
}

// failedLoad is only a warning while the calls that name no version still find a replica.
func (s *scene) failedLoad(d *demand) (found *Finding) {
	severity := Warning
	if d.State == status.ConditionLoadFailed {
		severity = Error
		found = &Finding{Kind: "load_failed", Severity: Error, Title: d.Model + " failed to load", Detail: "Its replicas end as they start. The agent's log says why."}
	}
	for _, report := range s.reports {
		for _, revision := range report.Models[d.Model].Revisions {
			if revision.State != status.Failed {
				continue
			}
			found = &Finding{
				Kind: "load_failed", Severity: severity, Detail: revision.Error,
				Title: fmt.Sprintf("%s version %d failed to load on %s", d.Model, revision.Version, report.Host),
			}
			if slices.ContainsFunc(d.model.Defaults(), func(v *spec.Version) bool { return v.Number == revision.Version }) {
				return found
			}
		}
	}
	return found
}

func (s *scene) unserved(d *demand) *Finding {
	if d.State == status.ConditionUnloaded && (d.backlog > 0 || len(d.Errors) > 0) {
		return &Finding{
			Kind: "unloaded", Severity: Warning, Title: d.Model + " is unloaded",
			Detail: fmt.Sprintf("%d waiting, and calls are refused, until POST /v2/repository/models/%s/load loads it.", d.Waiting, d.Model),
		}
	}
	if d.State != status.ConditionNoReplica {
		return nil
	}
	found := &Finding{Kind: "no_replica", Severity: Error, Title: d.Model + " has no replica", Detail: "Its requests will wait until one starts.", Command: d.command()}
	if d.backlog > 0 {
		found.Detail = fmt.Sprintf("%d waiting until one starts.", d.Waiting)
	}
	if d.model.Scaled() {
		found.Detail += " It has `scale`, and no agent can start one."
	}
	return found
}

func (s *scene) cannotRun(d *demand) *Finding {
	for _, v := range d.model.Defaults() {
		if step, why := s.stuckStep(v); why != "" && d.State == status.ConditionCannotRun {
			return &Finding{Kind: "cannot_run", Severity: Error, Title: fmt.Sprintf("%s cannot run its step %s", d.describe(v), step), Detail: why}
		}
	}
	return nil
}

func (s *scene) waitsForReplica(d *demand) *Finding {
	found := &Finding{Kind: string(d.State), Severity: Warning, Models: s.heldUpBy(d), Title: d.Model + " " + predicate(d.State)}
	switch {
	case d.State != status.ConditionLoading && d.State != status.ConditionAwaitsGPU:
		return nil
	case d.backlog > 0:
		found.Detail = fmt.Sprintf("%d waiting until it is ready.", d.Waiting)
	case d.State == status.ConditionLoading:
		found.Severity, found.Detail = Note, "Its requests will wait until it is ready."
	default:
		return nil
	}
	return found
}

// failing is only a warning for a version that takes no calls by default and has had none lately.
func (s *scene) failing(d *demand) *Finding {
	if d.State == status.ConditionUnloaded {
		return nil
	}
	lately := d.recentErrors()
	v, host, streak := s.streak(slices.Concat(d.model.Defaults(), d.model.Versions))
	if v == nil {
		return lately
	}
	found := &Finding{
		Kind: "errors", Severity: Warning, Title: fmt.Sprintf("%s fails every run on %s", d.describe(v), host),
		Detail: fmt.Sprintf("Its last %d runs failed, the latest with %s.", streak.Runs, streak.Code),
	}
	if streak.Runs == 1 {
		found.Detail = fmt.Sprintf("Its only run failed, with %s.", streak.Code)
	}
	found.Detail += " A run that succeeds ends this notice."
	if lately != nil {
		found.Detail += " " + lately.Detail
	}
	if slices.Contains(d.model.Defaults(), v) || lately != nil && lately.Severity == Error {
		found.Severity = Error
	}
	return found
}

func (d *demand) recentErrors() *Finding {
	if len(d.Errors) == 0 {
		return nil
	}
	codes := slices.SortedFunc(maps.Keys(d.Errors), func(a, b infer.Code) int { return cmp.Or(cmp.Compare(d.Errors[b], d.Errors[a]), cmp.Compare(a, b)) })
	counts := make([]string, len(codes))
	for i, code := range codes {
		counts[i] = fmt.Sprintf("%d %s", d.Errors[code], code)
	}
	ended, _ := d.counted.Ended()
	detail := fmt.Sprintf("Of %s in the last %.0f s: %s.", plural(int(ended), "answer"), max(d.counted.seconds, 1), strings.Join(counts, ", "))
	if !slices.ContainsFunc(codes, isFault) {
		return &Finding{Kind: "bad_requests", Severity: Note, Title: d.Model + " is refusing bad requests", Detail: detail}
	}
	return &Finding{Kind: "errors", Severity: Error, Title: d.Model + " is answering with errors", Detail: detail}
}

// overloaded covers a model and all the ensembles that it holds up. It asks for a replica only where an agent would add one.
func (s *scene) overloaded(d *demand) *Finding {
	if slices.Contains(hindrances, d.State) || !d.saturated() || d.Bottleneck != nil && d.Bottleneck.Model != d.Model {
		return nil
	}
	found := &Finding{Kind: "saturated", Severity: Warning, Models: s.heldUpBy(d), Title: d.Model + " cannot keep up"}
	found.Detail = fmt.Sprintf("%.0f%% busy on %s, with %d waiting.", 100*d.Busy, plural(d.Replicas, "replica"), d.Waiting)
	if d.shutOut() {
		found.Detail += " Long tasks hold every instance."
	} else if d.QueueWaitMS > 0 && d.ComputeMS > 0 {
		found.Detail += fmt.Sprintf(" A request waits %s for %s of compute.", milliseconds(d.QueueWaitMS), milliseconds(d.ComputeMS))
	}
	needed := d.unbounded(s.demands)
	if needed > d.Replicas {
		found.Detail += fmt.Sprintf(" This load needs %s.", plural(needed, "replica"))
		found.Command = d.command()
	}
	if limit := d.model.Scale.Max; d.model.Scaled() && needed > limit {
		found.Detail += fmt.Sprintf(" Its `scale` allows %d.", limit)
	}
	switch low := d.Lanes[infer.Live].WaitingLow + d.Lanes[infer.Tasks].WaitingLow; {
	case low > 0 && low >= d.backlog && !d.shutOut():
		found.Severity, found.Title = Note, d.Model+" is working through a backlog of low priority"
	case len(found.Models) > 3:
		found.Title = fmt.Sprintf("%s is holding up %d ensembles", d.Model, len(found.Models))
	case len(found.Models) > 0:
		found.Title = d.Model + " is holding up " + strings.Join(found.Models, ", ")
	case needed <= d.Replicas:
		found.Severity, found.Title = Note, d.Model+" is nearly full"
	}
	return found
}

// heldUpBy names the ensembles whose requests wait for the model now.
func (s *scene) heldUpBy(d *demand) (names []string) {
	for _, model := range s.models {
		if limit := s.demands[model.Name].Bottleneck; limit != nil && limit.Saturated && limit.Model == d.Model && model != d.model {
			names = append(names, model.Name)
		}
	}
	return names
}

// command is empty for a model whose replicas are for agents to start.
func (d *demand) command() string {
	if d.model.Scaled() {
		return ""
	}
	return status.StartCommand(d.Service, d.Model)
}

// describe names the version only if there are others.
func (d *demand) describe(v *spec.Version) string {
	if len(d.model.Versions) == 1 {
		return d.Model
	}
	return fmt.Sprintf("%s version %d", d.Model, v.Number)
}

// predicate words a hindrance, to follow a model's name.
func predicate(hindrance status.Condition) string {
	switch hindrance {
	case status.ConditionUnloaded:
		return "is unloaded"
	case status.ConditionLoadFailed:
		return "failed to load"
	case status.ConditionNoReplica:
		return "has no replica"
	case status.ConditionCannotRun:
		return "has a step that cannot run"
	case status.ConditionAwaitsGPU:
		return "is waiting for a GPU"
	default:
		return "is still loading"
	}
}

func plural(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

func milliseconds(ms float64) string {
	if ms >= 999.5 {
		return fmt.Sprintf("%.1f s", ms/1000)
	}
	return fmt.Sprintf("%.3g ms", ms)
}
