// Package doctor checks what jetinfer needs of a host and of a broker, and says how to mend what is missing.
package doctor

import (
	"fmt"
	"io"
	"strings"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
)

// Verdict is how a check went.
type Verdict string

// The verdicts.
const (
	OK Verdict = "ok"
	// Note is a fact that needs no action, or that could not be checked.
	Note Verdict = "note"
	// Warn means that a part of jetinfer will not work, or not keep its promise.
	Warn Verdict = "warn"
	// Fail means that models will not be served as things are set up.
	Fail Verdict = "fail"
)

// Finding is the result of one check. Its JSON form is public.
type Finding struct {
	Check   string  `json:"check"`
	Verdict Verdict `json:"verdict"`
	Detail  string  `json:"detail"`
	Fix     string  `json:"fix,omitempty"`
}

// explained splits an error of ours, which gives its cause and then its remedy.
func explained(check string, verdict Verdict, err error) Finding {
	detail, fix, _ := strings.Cut(err.Error(), "; ")
	return Finding{check, verdict, detail, fix}
}

// Print writes a line for each finding, and one for its fix.
func Print(out io.Writer, findings []Finding) error {
	indent := strings.Repeat(" ", 19)
	var text strings.Builder
	for _, f := range findings {
		fmt.Fprintf(&text, "%-6s%-13s%s\n", f.Verdict, f.Check, safe.Lines(f.Detail, indent))
		if f.Fix != "" {
			fmt.Fprintf(&text, "%sFix: %s\n", indent, safe.Lines(f.Fix, indent))
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}
