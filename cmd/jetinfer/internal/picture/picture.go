// Package picture draws the state of a mesh as text.
package picture

import (
	"cmp"
	"fmt"
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// Mesh is the state at one time. Its JSON form is public.
type Mesh struct {
	Time time.Time `json:"time"`
	monitor.Survey
	Replicas []status.Report `json:"replicas"`
	GPUs     []status.GPU    `json:"gpus"`
	// Models has the ensembles' steps.
	Models []*spec.Model `json:"-"`
}

// String gives tables in which no text from the mesh can steer a terminal.
func (m Mesh) String() string {
	if m.BrokerSilent {
		return "The broker does not answer.\n"
	}
	parts := []string{m.models(), m.findings()}
	for _, model := range m.Models {
		for _, v := range model.Versions {
			parts = append(parts, m.ensemble(model, v))
		}
		parts = append(parts, m.versions(model), shadow(m.queues(model.Name).Shadow))
	}
	parts = append(parts, m.tokens(), m.replicas(), m.loadErrors(), m.gpus())
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "\n")
}

// table is rows of cells, of which the first has the headings.
type table [][]string

func (t table) String() string {
	var aligned, text strings.Builder
	columns := tabwriter.NewWriter(&aligned, 0, 0, 2, ' ', 0)
	for _, row := range t {
		for _, cell := range row {
			fmt.Fprint(columns, safe.Line(cell), "\t")
		}
		fmt.Fprintln(columns)
	}
	_ = columns.Flush() // A strings.Builder does not fail.
	for line := range strings.Lines(aligned.String()) {
		text.WriteString(strings.TrimRight(line, " \n") + "\n")
	}
	return text.String()
}

func (m Mesh) models() string {
	if len(m.Queues) == 0 {
		return "No models. `jetinfer push DIR` adds some.\n"
	}
	t := table{{"MODEL", "REPLICAS/DESIRED", "LIVE", "TASKS", "RUNNING", "RATE/S", "ERRORS/S", "P50", "P99", "BUSY", ""}}
	for _, q := range m.Queues {
		t = append(t, []string{
			q.Model, replicas(q), waiting(q, q.Waiting-q.Lanes[infer.Tasks].Waiting), waiting(q, q.Lanes[infer.Tasks].Waiting),
			strconv.FormatInt(q.Running, 10), number(q.Rate), number(q.ErrorRate), milliseconds(q.LatencyP50MS), milliseconds(q.LatencyP99MS), busy(q), remark(q),
		})
	}
	return t.String()
}

func replicas(q status.Queues) string { return fmt.Sprintf("%d/%d", q.Replicas, q.DesiredReplicas) }

func busy(q status.Queues) string {
	if q.Replicas == 0 {
		return none
	}
	return percent(q.Busy)
}

// waiting is unknown, not 0, while JetStream's state cannot be read.
func waiting(q status.Queues, count int64) string {
	if len(q.Lanes) == 0 {
		return "?"
	}
	return strconv.FormatInt(count, 10)
}

// state is empty for a revision that is at work.
func state(revision status.Revision) string {
	switch {
	case revision.AwaitsGPU:
		return "awaits a GPU"
	case revision.State == status.Serving:
		return ""
	default:
		return string(revision.State)
	}
}

func (m Mesh) queues(model string) status.Queues {
	if i := slices.IndexFunc(m.Queues, func(q status.Queues) bool { return q.Model == model }); i >= 0 {
		return m.Queues[i]
	}
	return status.Queues{}
}

// ensemble is empty for a version that neither takes calls by default nor has had any lately.
func (m Mesh) ensemble(model *spec.Model, v *spec.Version) string {
	var bottleneck *status.Bottleneck
	for _, load := range m.queues(model.Name).Versions {
		if load.Version == v.Number {
			bottleneck = load.Bottleneck
		}
	}
	if v.Ensemble == nil || bottleneck == nil && !slices.Contains(model.Defaults(), v) {
		return ""
	}
	title := "STEP OF " + model.Name
	if len(model.Versions) > 1 {
		title += fmt.Sprintf(" version %d", v.Number)
	}
	t := table{{title, "MODEL", "REPLICAS/DESIRED", "WAITING", "RATE/S", "QUEUED", "RAN", "BUSY", ""}}
	for _, step := range v.Ensemble.Steps {
		if step.Model == "" {
			t = append(t, []string{step.Name, "(" + string(step.Combine) + ")", "", "", "", "", "", "", ""})
			continue
		}
		q := m.queues(step.Model)
		t = append(t, []string{
			step.Name, step.Model, replicas(q), waiting(q, q.Waiting), number(q.Rate),
			milliseconds(q.QueueWaitMS), milliseconds(q.ComputeMS), busy(q), mark(step, bottleneck),
		})
	}
	return t.String()
}

func mark(step spec.Step, bottleneck *status.Bottleneck) string {
	if bottleneck == nil {
		return ""
	}
	outer, inner, nested := strings.Cut(bottleneck.Step, "/")
	if outer != step.Name {
		return ""
	}
	text := "<- would limit first"
	if bottleneck.Saturated {
		text = "<- BOTTLENECK"
	}
	if nested {
		text += fmt.Sprintf(": its step %s (%s)", inner, bottleneck.Model)
	}
	return text
}

func (m Mesh) replicas() string {
	if len(m.Replicas) == 0 {
		return "No replica or gateway runs.\n"
	}
	t := table{{"REPLICA", "SERVICE", "HOST", "PID", "UP", "GPU", "MODELS"}}
	for _, report := range m.Replicas {
		var models, devices []string
		for name, revision := range revisions(report) {
			if state := state(revision); state != "" {
				name += fmt.Sprintf(" (version %d %s)", revision.Version, state)
			}
			models = append(models, name)
			for device := range strings.FieldsFuncSeq(revision.Device, func(r rune) bool { return r == ',' }) {
				devices = append(devices, shortDevice(device))
			}
		}
		slices.Sort(devices)
		service := string(report.Service)
		if report.Draining {
			service += " (draining)"
		}
		t = append(t, []string{
			shortID(report.ID), service, report.Host, strconv.Itoa(report.PID), age(m.Time.Sub(report.Started)),
			list(slices.Compact(devices)), list(slices.Compact(models)),
		})
	}
	return t.String()
}

// revisions goes through a replica's revisions by the names of their models.
func revisions(report status.Report) iter.Seq2[string, status.Revision] {
	return func(yield func(string, status.Revision) bool) {
		for _, name := range slices.Sorted(maps.Keys(report.Models)) {
			for _, revision := range report.Models[name].Revisions {
				if !yield(name, revision) {
					return
				}
			}
		}
	}
}

func (m Mesh) loadErrors() string {
	var text strings.Builder
	for _, report := range m.Replicas {
		for name, revision := range revisions(report) {
			if revision.Error == "" {
				continue
			}
			title := fmt.Sprintf("%s version %d is not loaded on %s (%s):", name, revision.Version, shortID(report.ID), report.Host)
			text.WriteString(paragraph(title, revision.Error))
		}
	}
	return text.String()
}

func (m Mesh) gpus() string {
	if len(m.GPUs) == 0 {
		return ""
	}
	t := table{{"GPU", "NAME", "HOST", "USED", "TOTAL", "BUSY", "HELD BY"}}
	for _, gpu := range m.GPUs {
		var holders []string
		for _, holder := range gpu.Holders {
			share := Bytes(holder.Reserved)
			if holder.Exclusive {
				share = "exclusive"
			}
			holders = append(holders, fmt.Sprintf("%s version %d (%s)", holder.Model, holder.Version, share))
		}
		t = append(t, []string{
			shortDevice(gpu.UUID), gpu.Name, gpu.Host, reading(gpu.MemoryUsed, Bytes), Bytes(gpu.MemoryTotal), reading(gpu.Utilization, percent), list(holders),
		})
	}
	return t.String()
}

func list(items []string) string { return cmp.Or(strings.Join(items, ", "), none) }

// shortID is the end of an id, since those of one process start alike.
func shortID(id string) string { return id[max(len(id)-8, 0):] }

// shortDevice keeps the first group of a UUID, as in GPU-8f6c1a2b.
func shortDevice(uuid string) string { return uuid[:min(len(uuid), 12)] }
