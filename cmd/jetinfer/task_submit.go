package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/mesh/task"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
)

// taskSubmit is what `task submit` was asked for.
type taskSubmit struct {
	requestFlags
	key   string
	delay time.Duration
	wait  bool
}

func (a *app) taskSubmitCommand() *cobra.Command {
	t := &taskSubmit{}
	cmd := &cobra.Command{
		Use:   "submit " + inputsUse,
		Short: "Submit a task, and print its id",
		Long:  "Submit a task, and print its id once it is stored. No replica needs to run yet.\n\n" + inputsHelp,
		Example: "  jetinfer task submit digits image=@7.png --wait\n" +
			`  jetinfer task submit ranker '{"x": [1, 2, 3]}' --param threshold=0.5 --key order-17`,
		Args: oneOrMore,
	}
	flags := cmd.Flags()
	t.add(flags)
	flags.StringVar(&t.key, "key", "", "idempotency `key`: submitting it again gives the same task")
	flags.DurationVar(&t.delay, "delay", 0, "start no sooner than this")
	flags.BoolVar(&t.wait, "wait", false, "wait for the task and print its result; the id goes to standard error")
	return a.withTasks(cmd, t.run)
}

func (t *taskSubmit) run(ctx context.Context, s *taskSession, args []string) error {
	if t.delay < 0 {
		return usagef("--delay is %v; it cannot be negative", t.delay)
	}
	r, err := t.read(ctx, s.catalog, args, true, s.log)
	if err != nil {
		return err
	}
	status, err := s.store.Submit(ctx, r.Submission(t.key, t.delay))
	if err != nil {
		return err
	}
	if !t.wait {
		_, err := fmt.Fprintln(s.out, status.ID)
		return err
	}
	fmt.Fprintln(s.log, "waiting for task", status.ID)
	found, err := s.await(ctx, status.ID, time.Time{})
	if err != nil {
		return err
	}
	return s.printResult(ctx, found, "")
}

func (a *app) taskResultCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:     "result ID",
		Short:   "Print the result of a task that has succeeded",
		Long:    "Print the result of a task as JSON. If it has not succeeded, say why; the exit code is 3 while it is unfinished.",
		Example: "  jetinfer task result " + exampleID + "\n  jetinfer task result " + exampleID + " --output digit > digit.txt",
		Args:    exactly(1),
	}
	cmd.Flags().StringVar(&output, "output", "", "write only the output with this `name`, raw; it must have one element")
	return a.withTasks(cmd, func(ctx context.Context, s *taskSession, args []string) error {
		found, err := s.store.Get(ctx, args[0], 0, nil)
		if err != nil {
			return err
		}
		return s.printResult(ctx, found, output)
	})
}

// printResult writes the named output raw, or else all of them as JSON. The result then counts as collected.
func (s *taskSession) printResult(ctx context.Context, found task.Task, name string) error {
	if err := s.writeResult(ctx, found, name); err != nil {
		return err
	}
	found.Collected()
	return nil
}

func (s *taskSession) writeResult(ctx context.Context, found task.Task, name string) error {
	if err := taskFailure(found.Status); err != nil {
		return err
	}
	if name == "" {
		answer, err := ingress.TaskAnswer(ctx, found, ingress.PlainResult)
		if err != nil {
			return err
		}
		return writeJSONText(s.out, answer.Body)
	}
	outputs, err := found.Outputs(ctx)
	if err != nil {
		return err
	}
	if err := writeRawOutput(s.out, found.OutputInfos(ctx), outputs, name); err != nil {
		return err
	}
	endRawOutput(s.out)
	return nil
}
