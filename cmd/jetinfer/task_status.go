package main

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

const (
	taskTimeLayout = "2006-01-02 15:04:05 MST"
	taskPageSize   = 1000
	// listedErrorLength is how many characters of an error fit a row of the list.
	listedErrorLength = 60
)

func (a *app) taskStatusCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "status ID",
		Short:   "Show the state of a task",
		Example: "  jetinfer task status " + exampleID,
		Args:    exactly(1),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the status as JSON")
	return a.withTasks(cmd, func(ctx context.Context, s *taskSession, args []string) error {
		found, err := s.store.Get(ctx, args[0], 0, nil)
		if err != nil {
			return err
		}
		if asJSON {
			return writeJSON(s.out, found.Status)
		}
		return printTaskStatus(s.out, found.Status)
	})
}

func printTaskStatus(out io.Writer, status task.Status) error {
	const indent = "           "
	priority := ""
	if status.Priority != infer.Normal {
		priority = status.Priority.String()
	}
	var text strings.Builder
	for _, field := range [][2]string{
		{"ID", status.ID},
		{"Model", fmt.Sprintf("%s (version %d)", status.Model, status.Version)},
		{"State", describeState(status)},
		{"Priority", priority},
		{"Attempts", strconv.Itoa(status.Attempts)},
		{"Key", safe.Line(status.Key)},
		{"Parent", status.Parent},
		{"Batch", status.Batch},
		{"Submitted", localTime(status.SubmittedAt)},
		{"Due", localTime(status.DueAt)},
		{"Started", localTime(status.StartedAt)},
		{"Finished", localTime(status.FinishedAt)},
		{"Expires", localTime(status.ExpiresAt)},
		{"Code", safe.Line(string(status.Code))},
		{"Error", safe.Lines(status.Error, indent)},
	} {
		if field[1] != "" {
			fmt.Fprintf(&text, "%-*s%s\n", len(indent), field[0], field[1])
		}
	}
	_, err := io.WriteString(out, text.String())
	return err
}

func (a *app) taskListCommand() *cobra.Command {
	var query task.Query
	var limit int
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "list",
		Short:   "List tasks",
		Long:    "List tasks by model: first the unfinished and then the finished, each oldest first.\n--order newest starts with the latest to be queued or to finish, of whichever model.",
		Example: "  jetinfer task list --model digits --state failed",
		Args:    exactly(0),
	}
	flags := cmd.Flags()
	flags.StringVar(&query.Model, "model", "", "only the tasks of the model with this `name`")
	flags.StringVar((*string)(&query.State), "state", "", "only those in this `state`: queued, running, succeeded, failed or cancelled")
	flags.StringVar((*string)(&query.Order), "order", string(task.ByModel), "`order` of the list: model or newest")
	flags.IntVar(&limit, "limit", 100, "the most to list; 0 lists all")
	flags.BoolVar(&asJSON, "json", false, "print each status as a line of JSON")
	return a.withTasks(cmd, func(ctx context.Context, s *taskSession, _ []string) error {
		if limit < 0 {
			return usagef("--limit is %d; use a number from 1 up, or 0 for all", limit)
		}
		return s.list(ctx, query, limit, asJSON)
	})
}

func (s *taskSession) list(ctx context.Context, query task.Query, limit int, asJSON bool) error {
	for listed := 0; ; {
		query.Limit = taskPageSize
		if limit > 0 {
			query.Limit = min(taskPageSize, limit-listed)
		}
		page, err := s.store.List(ctx, query)
		if infer.HasCode(err, infer.InvalidInput) {
			return withExit(exitUsage, err) // The query is made of flags.
		}
		if err != nil {
			return err
		}
		if err := printTaskPage(s.out, page.Tasks, listed == 0, asJSON); err != nil {
			return err
		}
		listed += len(page.Tasks)
		query.Cursor = page.Next
		if page.Next == "" {
			if listed == 0 {
				fmt.Fprintln(s.log, "no tasks")
			}
			return nil
		}
		if limit > 0 && listed >= limit {
			fmt.Fprintf(s.log, "stopped after %d tasks; --limit 0 lists all\n", listed)
			return nil
		}
	}
}

func printTaskPage(out io.Writer, tasks []task.Status, first, asJSON bool) error {
	if asJSON {
		for _, status := range tasks {
			if err := writeJSON(out, status); err != nil {
				return err
			}
		}
		return nil
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if first && len(tasks) > 0 {
		fmt.Fprintln(table, "ID\tSTATE\tATTEMPTS\tSUBMITTED\tERROR")
	}
	for _, status := range tasks {
		reason, _, _ := strings.Cut(status.Error, "\n")
		if characters := []rune(reason); len(characters) > listedErrorLength {
			reason = string(characters[:listedErrorLength]) + "..."
		}
		fmt.Fprintf(table, "%s\t%s\t%d\t%s\t%s\n", status.ID, describeState(status), status.Attempts, localTime(status.SubmittedAt), safe.Line(reason))
	}
	return table.Flush()
}

func describeState(status task.Status) string {
	if status.State == task.Running && status.Progress > 0 {
		return fmt.Sprintf("%s (%d%%)", status.State, int(100*status.Progress))
	}
	return string(status.State)
}

func localTime(t time.Time) string {
	if t.IsZero() {
		return ""
	}
	return t.Local().Format(taskTimeLayout)
}
