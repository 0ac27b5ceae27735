// Package bulk runs the rows of a table through a model, and writes the results in their order.
package bulk

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/results"
	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// Config describes a job.
type Config struct {
	Model string
	// Version is 0 for the highest that calls without a version go to.
	Version    int
	Parameters infer.Parameters
	Priority   infer.Priority
	Input, Out string
	// Inputs have the form NAME=COLUMNS, and Keep the form COLUMNS.
	Inputs, Keep []string
	Reading      table.Options
	// Decimal is 0 if the file is to show it.
	Decimal table.Decimal
	// Whole writes each output as one value with all its dimensions.
	Whole bool
	// Concurrency is 0 to follow the model's replicas.
	Concurrency int
	// MaxWait is how long the mesh may be unable to answer. 0 means for ever.
	MaxWait time.Duration
	// Log takes the progress.
	Log io.Writer
}

// Check finds the mistakes that need no mesh.
func (c *Config) Check() error {
	if _, err := os.Stat(c.Input); err != nil {
		return fmt.Errorf("reading the input: %w", err)
	}
	switch {
	case c.Out == "":
		return errors.New("--out is missing; name a file that ends in .csv, .tsv, .jsonl or .parquet")
	case slices.ContainsFunc(results.Files(c.Out), func(path string) bool { return table.SameFile(c.Input, path) }):
		return fmt.Errorf("--out would write over the input, %s; choose another name", c.Input)
	case c.Concurrency < 0 || c.Concurrency > MaxConcurrency:
		return fmt.Errorf("--concurrency is %d; use 1 to %d", c.Concurrency, MaxConcurrency)
	case c.MaxWait < 0:
		return fmt.Errorf("--max-wait is %v; it cannot be negative", c.MaxWait)
	case c.Reading.HeaderLine < 0:
		return fmt.Errorf("--header-line is %d; lines count from 1", c.Reading.HeaderLine)
	case c.Reading.HeaderLine > 0 && c.Reading.NoHeader:
		return errors.New("--header-line and --no-header contradict each other")
	default:
		return results.CheckPath(c.Out)
	}
}

type job struct {
	Config
	target   *target
	mapping  *mapping
	total    int64
	format   *results.Format
	out      results.Output
	progress *progress
}

// Run does what is left of a job that has passed Check, and counts the rows of all its runs.
// Its error is an InvalidInput if the input cannot be read or does not suit the model.
func Run(ctx context.Context, n *node.Node, config Config) (rows, failed int64, err error) {
	j := &job{Config: config, progress: newProgress(config.Log)}
	j.target, err = findTarget(ctx, n, config.Model, config.Version)
	if err != nil {
		return 0, 0, err
	}
	if err := j.plan(ctx); err != nil {
		return 0, 0, infer.Classify(err, infer.InvalidInput)
	}
	j.format, err = results.NewFormat(j.Out, j.mapping.keptNames(j.Keep), j.mapping.outputs(), j.Whole)
	if err != nil {
		return 0, 0, err
	}
	j.format.Typed = j.target.Typed != nil
	j.out, err = j.format.Open(ctx, j.Out, j.facts(), j.mapping.table, j.mapping.kept)
	if err != nil {
		return 0, 0, err
	}
	defer j.out.Close()
	rows, failed = j.out.Rows()
	if j.out.Finished() {
		j.progress.say("the job has already finished: %s has all %s; delete it to run them again", j.Out, countRows(rows))
		return rows, failed, nil
	}
	j.introduce(rows)
	err = j.run(ctx)
	j.progress.clear()
	rows, failed = j.out.Rows()
	switch {
	case ctx.Err() != nil && err != nil:
		err = fmt.Errorf("interrupted with %d of %s in %s; the same command resumes", rows, countRows(j.total), j.out.Path())
	case infer.HasCode(err, infer.Unavailable):
		err = fmt.Errorf("%w\nstopped with %d of %s in %s; the same command resumes", err, rows, countRows(j.total), j.out.Path())
	case err == nil:
		j.progress.say("wrote %s to %s in %v", countRows(rows), j.Out, time.Since(j.progress.started).Round(time.Millisecond))
	}
	return rows, failed, err
}

// plan reads all of the input, so that whatever is ambiguous in it shows before the first row is sent.
func (j *job) plan(ctx context.Context) error {
	defer time.AfterFunc(quietWait, func() { j.progress.say("checking all of %s first", j.Input) }).Stop()
	lists, err := parseInputs(j.target.Version, j.Inputs)
	if err != nil {
		return err
	}
	j.Reading.Names = wantedNames(j.target.Version, lists, j.Keep)
	j.Reading.Exclude = results.Files(j.Out)
	// A model that was fitted on what pandas read knows " Private", and takes "Private" for a new category.
	j.Reading.KeepSpaces = j.target.Typed != nil && j.target.Typed.Table
	input, err := table.Open(ctx, j.Input, j.Reading)
	if err != nil {
		return err
	}
	j.mapping, err = newMapping(ctx, input, j.target.Version, lists, j.Keep)
	if err != nil {
		return fmt.Errorf("%s: %w", j.Input, err)
	}
	j.mapping.encoding = j.Reading.Encoding
	j.total, j.mapping.decimal, err = input.Survey(ctx, j.mapping.numeric(), j.Decimal)
	return err
}

// facts are what the flags came to mean, so another spelling of the same flags resumes too.
func (j *job) facts() []results.Fact {
	m := j.mapping
	digest := func(name string, values ...any) results.Fact {
		return results.Fact{Name: name, Value: fmt.Sprintf("%x", sha256.Sum256(fmt.Appendln(nil, values...))), Digest: true}
	}
	reading := m.table.Layout
	if m.table.Folder {
		reading = j.Reading.Encoding.Name()
	}
	return []results.Fact{
		{Name: "the model", Value: j.target.Model},
		{Name: "the model's version (--version)", Value: fmt.Sprint(j.target.Number)},
		digest("what the model's version computes", j.target.digest),
		digest("the input", m.table.Digest),
		digest("the way the input is read", reading),
		{Name: "--decimal", Value: m.decimal.String()},
		digest("--keep", m.kept),
		digest("--input", m.columns),
		digest("--param", j.Parameters),
		digest("the layout of the output (--whole)", j.Whole, string(j.format.Header())),
	}
}

func (j *job) introduce(done int64) {
	for _, note := range j.mapping.table.Notes {
		j.progress.say("%s: %s", j.Input, note)
	}
	if j.mapping.decimal == table.Comma && j.Decimal == 0 {
		j.progress.say("%s: its numbers are read with decimal commas", j.Input)
	}
	j.progress.say("%s for %v, with %v", countRows(j.total), j.target.Version, j.mapping)
	if done > 0 {
		j.progress.say("resuming after row %d", done)
	}
	j.progress.start(done, j.total)
}

func countRows(n int64) string {
	text := fmt.Sprintf("%d rows", n)
	if n == 1 {
		return strings.TrimSuffix(text, "s")
	}
	return text
}
