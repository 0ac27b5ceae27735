package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/registry"
	"github.com/jetinfer/jetinfer/shared/mesh/task"
)

const (
	taskRetryPause = 250 * time.Millisecond
	// tasksAtOnce bounds how many of a command's ids are worked on at a time.
	tasksAtOnce = 256

	exampleID = "digits-k3vq7m2xw5hd4zr6tn2bj7ye"
)

// taskSession is a task command's link to the mesh, and its two streams.
type taskSession struct {
	catalog  *registry.Catalog
	store    *task.Store
	out, log io.Writer
}

type taskAction func(ctx context.Context, s *taskSession, args []string) error

func (a *app) taskCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "task",
		Short:   "Submit durable tasks, and collect their results",
		Long:    "Submit durable tasks, and collect their results. These commands need the broker, but no gateway.",
		Example: "  id=$(jetinfer task submit digits @7.png)\n  jetinfer task wait $id && jetinfer task result $id",
	}
	cmd.AddCommand(a.taskSubmitCommand(), a.taskStatusCommand(), a.taskResultCommand(), a.taskWaitCommand(),
		a.taskCancelCommand(), a.taskRetryCommand(), a.taskListCommand())
	return cmd
}

// withTasks gives cmd its --nats flag, and has it run action once it is connected.
func (a *app) withTasks(cmd *cobra.Command, action taskAction) *cobra.Command {
	var address broker.Address
	addNATSFlag(cmd.Flags(), &address)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := a.connect(cmd.Context(), address, "task", shortBrokerWait)
		if err != nil {
			return withBrokerExit(err)
		}
		defer conn.Close()
		reading, cancel := context.WithTimeout(cmd.Context(), catalogWait)
		defer cancel()
		catalog, err := registry.Watch(reading, conn, a.log)
		if err != nil {
			return withBrokerExit(fmt.Errorf("reading the models from %v: %w", address, err))
		}
		defer catalog.Close()
		s := &taskSession{catalog: catalog, store: task.NewStore(conn, catalog, a.log), out: cmd.OutOrStdout(), log: cmd.ErrOrStderr()}
		defer s.store.FlushReceipts()
		if err := action(cmd.Context(), s, args); err != nil {
			return withExit(exitCodeOf(withMeshExit(err)), errors.New(safe.Lines(err.Error(), "  "))) // It may quote a model or a caller.
		}
		return nil
	}
	return cmd
}

func oneOrMore(cmd *cobra.Command, args []string) error { return exactly(max(len(args), 1))(cmd, args) }

func (a *app) taskWaitCommand() *cobra.Command {
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "wait ID...",
		Short: "Wait until tasks have finished",
		Long: "Wait until tasks have finished, and print the id and state of each as it does.\n" +
			"The exit code is 0 only if all have succeeded. A restart of the broker does not end the wait.",
		Example: "  jetinfer task wait " + exampleID + " --timeout 10m",
		Args:    oneOrMore,
	}
	cmd.Flags().DurationVar(&timeout, "timeout", 0, "give up after this long; the tasks go on (default: never)")
	return a.withTasks(cmd, func(ctx context.Context, s *taskSession, ids []string) error {
		var deadline time.Time
		if timeout < 0 {
			return usagef("--timeout is %v; it cannot be negative", timeout)
		} else if timeout > 0 {
			deadline = time.Now().Add(timeout)
		}
		return s.forEach(ids, "did not succeed", func(id string) (task.Status, error) {
			found, err := s.await(ctx, id, deadline)
			if err == nil && !found.State.Final() {
				return found.Status, withExit(exitUnavailable, fmt.Errorf("task %s is still %s after %v", id, found.State, timeout))
			}
			return found.Status, cmp.Or(err, taskFailure(found.Status))
		})
	})
}

// await returns a task once it has finished, or as it is at the deadline, if that is not zero.
func (s *taskSession) await(ctx context.Context, id string, deadline time.Time) (task.Task, error) {
	for {
		wait := task.MaxWait
		if !deadline.IsZero() {
			wait = time.Until(deadline)
		}
		found, err := s.store.Get(ctx, id, wait, nil)
		late := !deadline.IsZero() && !time.Now().Before(deadline)
		if late || err == nil && found.State.Final() || err != nil && !infer.HasCode(err, infer.Unavailable) {
			return found, err
		}
		if err := broker.Sleep(ctx, taskRetryPause); err != nil {
			return task.Task{}, err
		}
	}
}

// taskFailure is nil unless the task has failed or was cancelled. That is final, so its exit code never says to try again later.
func taskFailure(status task.Status) error {
	switch status.State {
	case task.Failed:
		err := fmt.Errorf("task %s failed (%s): %s", status.ID, status.Code, status.Error)
		if status.Code.BadRequest() {
			return withExit(exitRefused, err)
		}
		return err
	case task.Cancelled:
		return fmt.Errorf("task %s was cancelled", status.ID)
	default:
		return nil
	}
}

// forEach prints the state in which act leaves each task. An error stops none of the others.
// With several ids the exit code is exitPartial, unless the same command could get further later.
func (s *taskSession) forEach(ids []string, shortfall string, act func(id string) (task.Status, error)) error {
	var group errgroup.Group
	group.SetLimit(tasksAtOnce)
	var mu sync.Mutex // guards failures, code and both streams
	failures, code := 0, exitPartial
	for _, id := range ids {
		group.Go(func() error {
			status, err := act(id)
			mu.Lock()
			defer mu.Unlock()
			if status.ID != "" {
				fmt.Fprintln(s.out, status.ID, status.State)
			}
			if err != nil && len(ids) > 1 {
				failures++
				if exitCodeOf(withMeshExit(err)) == exitUnavailable {
					code = exitUnavailable
				}
				fmt.Fprintln(s.log, "jetinfer:", safe.Lines(err.Error(), "  "))
			}
			return err
		})
	}
	if err := group.Wait(); failures == 0 {
		return err
	}
	return withExit(code, fmt.Errorf("%d of %d tasks %s", failures, len(ids), shortfall))
}

func (a *app) taskCancelCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "cancel ID...",
		Short:   "Cancel queued tasks, and interrupt running ones",
		Example: "  jetinfer task cancel " + exampleID,
		Args:    oneOrMore,
	}
	return a.withTasks(cmd, func(ctx context.Context, s *taskSession, ids []string) error {
		return s.forEach(ids, "could not be cancelled", func(id string) (task.Status, error) { return s.store.Cancel(ctx, id) })
	})
}

func (a *app) taskRetryCommand() *cobra.Command {
	var failed bool
	var model string
	cmd := &cobra.Command{
		Use:     "retry {ID... | --failed [--model NAME]}",
		Short:   "Queue failed or cancelled tasks again",
		Long:    "Queue failed or cancelled tasks again, under the same ids and with all their attempts.",
		Example: "  jetinfer task retry " + exampleID + "\n  jetinfer task retry --failed --model digits",
		// This runs before the variables are read, so those never get in the way of ids.
		Args: func(_ *cobra.Command, ids []string) error {
			if len(ids) > 0 && (failed || model != "") {
				return errors.New("give either ids, or --failed with an optional --model")
			}
			return nil
		},
		PreRunE: func(cmd *cobra.Command, ids []string) error {
			if failed {
				return nil
			}
			return oneOrMore(cmd, ids)
		},
	}
	cmd.Flags().BoolVar(&failed, "failed", false, "retry every failed task")
	cmd.Flags().StringVar(&model, "model", "", "with --failed, only the tasks of the model with this `name`")
	return a.withTasks(cmd, func(ctx context.Context, s *taskSession, ids []string) error {
		if len(ids) > 0 {
			return s.forEach(ids, "could not be retried", func(id string) (task.Status, error) { return s.store.Retry(ctx, id) })
		}
		retries, err := s.store.RetryFailed(ctx, model)
		if err != nil {
			return err
		}
		for _, left := range retries.PassedOver {
			fmt.Fprintf(cmd.ErrOrStderr(), "%d left: %s\n", left.Tasks, left.Reason)
		}
		_, err = fmt.Fprintln(s.out, retries.Retried, "retried")
		return err
	})
}
