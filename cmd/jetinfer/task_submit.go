package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/call"
	"github.com/jetinfer/jetinfer/shared/codec"
	"github.com/jetinfer/jetinfer/shared/spec"
	"github.com/jetinfer/jetinfer/shared/task"
	"github.com/jetinfer/jetinfer/shared/tensor"
)

// taskSubmit is what `task submit` was asked for.
type taskSubmit struct {
	version, key string
	parameters   []string
	delay        time.Duration
	raw, wait    bool
	maxSize      sizeFlag
	body         []byte
}

func (a *app) taskSubmitCommand() *cobra.Command {
	t := &taskSubmit{maxSize: call.DefaultMaxRequestSize}
	cmd := &cobra.Command{
		Use:   "submit MODEL [BODY | @FILE | -]",
		Short: "Submit a task, and print its id",
		Long: "Submit a task, and print its id once it is stored. No replica needs to run yet.\n" +
			"The body is JSON or a raw file, as over HTTP. Without one, or with -, it is read from standard input.",
		Example: "  jetinfer task submit digits @7.png --wait\n" +
			`  jetinfer task submit ranker '{"x": [1, 2, 3]}' --param threshold=0.5 --key order-17`,
		Args:    oneOrMore(2),
		PreRunE: func(cmd *cobra.Command, args []string) error { return t.readBody(cmd.Context(), args[1:]) },
	}
	flags := cmd.Flags()
	flags.StringVar(&t.version, "version", "", "`number` of the model's version (default: the model's default)")
	flags.StringArrayVar(&t.parameters, "param", nil, "`NAME=VALUE` overlays one of the model's parameters; VALUE is JSON or else a string")
	flags.StringVar(&t.key, "key", "", "idempotency `key`: submitting it again gives the same task")
	flags.DurationVar(&t.delay, "delay", 0, "start no sooner than this")
	flags.BoolVar(&t.raw, "raw", false, "take the body as a raw file even if it looks like JSON")
	flags.BoolVar(&t.wait, "wait", false, "wait for the task and print its result; the id goes to standard error")
	flags.Var(&t.maxSize, "max-request-size", "largest body to read")
	return a.withTasks(cmd, t.run)
}

func (t *taskSubmit) readBody(ctx context.Context, args []string) error {
	if len(args) == 0 {
		if info, err := os.Stdin.Stat(); err != nil || info.Mode()&os.ModeCharDevice != 0 {
			return errors.New("there is no body; give JSON or @FILE after the model's name, or pipe it in")
		}
		args = []string{"-"}
	}
	var source io.Reader = strings.NewReader(args[0])
	if args[0] == "-" {
		source = os.Stdin
	} else if path, ok := strings.CutPrefix(args[0], "@"); ok {
		file, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("reading the body: %w", err)
		}
		defer file.Close()
		source = file
	}
	// Nothing interrupts a read of standard input, so a signal leaves it behind.
	read := make(chan error, 1)
	go func() {
		var err error
		t.body, err = io.ReadAll(io.LimitReader(source, int64(t.maxSize)+1))
		read <- err
	}()
	select {
	case <-ctx.Done():
		return context.Cause(ctx)
	case err := <-read:
		if err != nil {
			return fmt.Errorf("reading the body: %w", err)
		}
	}
	if int64(len(t.body)) > int64(t.maxSize) {
		return fmt.Errorf("the body is larger than %v; raise --max-request-size", spec.Size(t.maxSize))
	}
	return nil
}

func (t *taskSubmit) run(ctx context.Context, s *taskSession, args []string) error {
	submission, err := t.submission(ctx, s, args[0])
	if err != nil {
		return err
	}
	status, err := s.store.Submit(ctx, submission)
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

func (t *taskSubmit) submission(ctx context.Context, s *taskSession, model string) (none task.Submission, err error) {
	if t.delay < 0 {
		return none, fmt.Errorf("--delay is %v; it cannot be negative", t.delay)
	}
	query := url.Values{}
	for _, parameter := range t.parameters {
		name, value, ok := strings.Cut(parameter, "=")
		if !ok || name == "" {
			return none, fmt.Errorf("--param is %q; use NAME=VALUE, as in threshold=0.5", parameter)
		}
		query.Set("param."+name, value)
	}
	var options call.Options
	if options.Parameters, err = codec.QueryParameters(query); err != nil {
		return none, err
	}
	number, err := call.ParseVersion(t.version)
	if err != nil {
		return none, fmt.Errorf("--version, or else JETINFER_VERSION: %w", err)
	}
	version, err := s.catalog.Resolve(ctx, model, number)
	if err != nil {
		return none, err
	}
	var contentType string
	if t.raw {
		contentType = "application/octet-stream"
	}
	body, err := codec.Decode(version, contentType, t.body)
	if err != nil {
		return none, err
	}
	request, err := options.Request(body)
	return task.Submission{Version: version, Pinned: number != 0, Request: request, Key: t.key, Delay: t.delay}, err
}

func (a *app) taskResultCommand() *cobra.Command {
	var output string
	cmd := &cobra.Command{
		Use:     "result ID",
		Short:   "Print the result of a task that has succeeded",
		Long:    "Print the result of a task as JSON. If it has not succeeded, say why and exit with code 1.",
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

// printResult writes the named output raw, or else all of them as JSON.
func (s *taskSession) printResult(ctx context.Context, found task.Task, name string) error {
	if err := taskFailure(found.Status); err != nil {
		return err
	}
	var body []byte
	var err error
	if name == "" {
		body, err = found.Answer(ctx)
		body = append(body, '\n')
	} else {
		body, err = rawOutput(ctx, found, name)
	}
	if err == nil {
		_, err = s.out.Write(body)
	}
	return err
}

func rawOutput(ctx context.Context, found task.Task, name string) ([]byte, error) {
	outputs, err := found.Outputs(ctx)
	if err != nil {
		return nil, err
	}
	infos := found.OutputInfos(ctx)
	output, ok := tensor.Find(outputs, name)
	if !ok {
		return nil, fmt.Errorf("the result has no output %q; the model's are %s", name, tensor.Names(infos))
	}
	if n := output.Shape.Elements(); n != 1 {
		return nil, fmt.Errorf("--output writes a single element, but %q has %d (shape %v); leave it out to get JSON", name, n, output.Shape)
	}
	info, _ := tensor.FindInfo(infos, name)
	body, _, err := codec.RawOutput(info, output)
	return body, err
}
