package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/call"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// quietWait is how long a call goes unanswered before the command looks for the reason.
const quietWait = time.Second

// inferCall is what `infer` was asked for.
type inferCall struct {
	requestFlags
	output string
	gather bool
}

func (a *app) inferCommand() *cobra.Command {
	c := &inferCall{}
	cmd := &cobra.Command{
		Use:   "infer " + inputsUse,
		Short: "Call a model, and print its answer",
		Long: "Call a model, and print its answer as JSON; a generator prints a line for each response.\n" +
			"This needs the broker, but no gateway.\n\n" + inputsHelp,
		Example: "  jetinfer infer my-model 'x=[1,2,3,4]'\n" +
			"  jetinfer infer digits image=@digits/samples/7.png --output digit\n" +
			"  jetinfer infer embeddings text=hello text='good morning' --timings",
		Args: oneOrMore,
		PreRunE: func(*cobra.Command, []string) error {
			if c.options.Timeout < 0 {
				return usagef("--timeout is %v; it cannot be negative", c.options.Timeout)
			}
			return nil
		},
	}
	flags := cmd.Flags()
	c.add(flags)
	flags.DurationVar(&c.options.Timeout, "timeout", 0, "give up sooner than the model's queue.timeout, or end a stream after this time")
	flags.BoolVar(&c.gather, "no-stream", false, "wait for a generator's whole answer, in place of a line for each response")
	flags.BoolVar(&c.options.Timings, "timings", false, "show how long the call and each of its steps waited and ran")
	flags.StringVar(&c.output, "output", "", "write only the output with this `name`, raw; it must have one element")
	return a.withMesh(cmd, c.run)
}

func (c *inferCall) run(cmd *cobra.Command, n *node.Node, args []string) error {
	ctx, out := cmd.Context(), cmd.OutOrStdout()
	c.stream = !c.gather
	request, err := c.read(ctx, n.Catalog, args, false, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	if c.gather && request.Stream {
		return usagef("%v declares streaming: true, and so has no whole answer; leave out --no-stream", request.Version)
	}
	if c.output != "" {
		request.Outputs = []string{c.output}
	}
	stream, err := n.Caller.Open(request.Version, request.Request, call.Refuse)
	if err != nil {
		return err
	}
	defer stream.Close()
	answered := explainWait(ctx, n, request.Version, cmd.ErrOrStderr())
	defer answered()
	var timings []infer.Timing
	for {
		reply, err := stream.Next(ctx)
		answered()
		if errors.Is(err, io.EOF) {
			break
		}
		if err == nil {
			err = c.print(out, request, reply)
		}
		if err != nil {
			return err
		}
		if reply.Report != nil {
			timings = reply.Report.Timings
		}
	}
	if c.output != "" {
		endRawOutput(out)
	}
	return printTimings(cmd.ErrOrStderr(), timings)
}

func (c *inferCall) print(out io.Writer, request ingress.Request, reply infer.Reply) error {
	if c.output != "" {
		infos := request.Version.Outputs
		if request.Stream {
			infos = request.Version.Responses()
		}
		return writeRawOutput(out, infos, reply.Outputs, c.output)
	}
	request.Body.BinaryOutputs, request.Body.Binary = false, nil // A command prints JSON, whatever a V2 body asks for.
	answer, err := request.EncodeAnswer(nil, reply)
	if err != nil {
		return err
	}
	return writeJSONText(out, answer.Body)
}

func printTimings(out io.Writer, timings []infer.Timing) error {
	if len(timings) == 0 {
		return nil
	}
	var text bytes.Buffer // One write keeps it apart from the answer, where both streams are read together.
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "STEP\tMODEL\tSTART\tQUEUED\tRAN")
	for _, t := range slices.SortedStableFunc(slices.Values(timings), func(a, b infer.Timing) int { return cmp.Compare(a.StartMS, b.StartMS) }) {
		fmt.Fprintf(table, "%s\t%s\t%.2f ms\t%.2f ms\t%.2f ms\n", safe.Line(cmp.Or(t.Step, "(all)")), safe.Line(t.Model), t.StartMS, t.QueueMS, t.ComputeMS)
	}
	_ = table.Flush() // A buffer takes everything.
	_, err := text.WriteTo(out)
	return err
}

// explainWait says what holds up the models of a slow call, unless answered is called first.
func explainWait(ctx context.Context, n *node.Node, v *spec.Version, log io.Writer) (answered func()) {
	ctx, cancel := context.WithCancel(ctx)
	var explaining sync.WaitGroup
	explaining.Go(func() {
		if broker.Sleep(ctx, quietWait) != nil {
			return
		}
		observer, err := n.Observer()
		if err != nil || broker.Sleep(ctx, quietWait) != nil {
			return
		}
		reports := observer.Reports()
		for _, model := range calledModels(n.Catalog.Models(), v.Model) {
			called := model.Defaults()[0]
			if model.Name == v.Model {
				called = v
			}
			if obstacle := status.FindObstacle(reports, called); obstacle != "" {
				fmt.Fprintln(log, "waiting:", safe.Line(obstacle.Explain(called)))
			}
		}
	})
	return func() { cancel(); explaining.Wait() }
}

// calledModels lists the named model and its steps, at any depth.
func calledModels(all []*spec.Model, name string) []*spec.Model {
	called := slices.DeleteFunc(slices.Clone(all), func(model *spec.Model) bool { return model.Name != name })
	for i := 0; i < len(called); i++ {
		for _, model := range all {
			if called[i].Calls(model.Name) && !slices.Contains(called, model) {
				called = append(called, model)
			}
		}
	}
	return called
}
