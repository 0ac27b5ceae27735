package picture

import (
	"fmt"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// errorLines is how much of a load error is shown. A traceback ends with its cause.
const errorLines = 6

// words has none for the conditions in which all is well.
var words = map[status.Condition]string{
	status.ConditionUnloaded: "unloaded", status.ConditionLoadFailed: "failed to load", status.ConditionNoReplica: "no replica",
	status.ConditionCannotRun: "a step cannot run", status.ConditionLoading: "loading", status.ConditionAwaitsGPU: "awaits a GPU",
	status.ConditionScaledToZero: "scaled to zero", status.ConditionFailing: "errors", status.ConditionHeldUp: "held up",
	status.ConditionSaturated: "saturated",
}

// remark says why a model's work does not move.
func remark(q status.Queues) string {
	said := words[q.State]
	oldest := max(q.Lanes[infer.Live].OldestAgeSeconds, q.Lanes[infer.Tasks].OldestAgeSeconds)
	switch {
	case q.Obstacle == status.HeldByTasks:
		return "long tasks hold every instance"
	case q.State == status.ConditionNoReplica:
		return said + ": " + status.StartCommand(q.Service, q.Model)
	case q.Replicas > 0 && oldest >= 1:
		return strings.TrimPrefix(said+", oldest "+age(time.Duration(oldest*float64(time.Second))), ", ")
	}
	return said
}

func (m Mesh) findings() string {
	if m.AllClear != nil {
		return paragraph(m.AllClear.Title, m.AllClear.Detail)
	}
	var text strings.Builder
	for _, finding := range m.Findings {
		detail := finding.Detail
		if finding.Kind == "load_failed" && m.loadErrors() != "" {
			detail = "" // Each replica's own error follows the table of replicas.
		}
		if finding.Command != "" {
			detail += "\nAdd a replica: " + finding.Command
		}
		text.WriteString(paragraph(fmt.Sprintf("%s: %s", finding.Severity, finding.Title), detail))
	}
	return text.String()
}

// paragraph indents a text below its title, and keeps only the first and last lines of a long one.
func paragraph(title, text string) string {
	const indent = "  "
	if text == "" {
		return safe.Line(title) + "\n"
	}
	lines := strings.Split(strings.TrimRight(text, "\n"), "\n")
	if cut := len(lines) - errorLines; cut > 1 {
		lines = append([]string{lines[0], "... (--json has all of it)"}, lines[cut+1:]...)
	}
	return fmt.Sprintf("%s\n%s%s\n", safe.Line(title), indent, safe.Lines(strings.Join(lines, "\n"), indent))
}
