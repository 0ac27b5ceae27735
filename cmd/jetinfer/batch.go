package main

import (
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/bulk"
	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/charset"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/serve/ingress"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

const defaultBatchWait = 5 * time.Minute

// batchJob is what `batch` was asked for.
type batchJob struct {
	config                     bulk.Config
	version, decimal, encoding string
	priority                   string
	parameters                 []string
}

func (a *app) batchCommand() *cobra.Command {
	b := &batchJob{}
	cmd := &cobra.Command{
		Use:   "batch MODEL INPUT --out FILE",
		Short: "Run a CSV, JSON or Parquet file or a folder of files through a model",
		Long: "Run a CSV, JSON or Parquet file or a folder of files through a model, and write the results in the same order.\n" +
			"Columns match inputs by name, or fill a model's one numeric input in order. COLUMNS is a list of names, numbers\n" +
			"from 1 and ranges, such as age,q1..q20 or 2-5.\n\n" +
			"A bad row gets an error in its place, and the exit code is then 5. If the job is interrupted, the same command\n" +
			"resumes it. It needs the broker, but no gateway.",
		Example: "  jetinfer batch digits scans/ --out digits.csv\n" +
			"  jetinfer batch churn customers.csv --keep id --out scores.csv\n" +
			"  jetinfer batch embeddings reviews.csv --input text=body --keep id --out vectors.jsonl",
		Args: exactly(2),
		PreRunE: func(cmd *cobra.Command, args []string) error {
			err := b.complete(cmd, args)
			if _, unreadable := errors.AsType[*fs.PathError](err); unreadable {
				return withExit(exitRefused, err)
			}
			return withExit(exitUsage, err)
		},
	}
	b.addFlags(cmd.Flags())
	return a.withMesh(cmd, b.run)
}

func (b *batchJob) addFlags(flags *pflag.FlagSet) {
	c := &b.config
	flags.StringVarP(&c.Out, "out", "o", "", "`FILE` for the results: .csv, .tsv, .jsonl or .parquet")
	flags.StringArrayVar(&c.Inputs, "input", nil, "`NAME=COLUMNS` fills an input from these columns")
	flags.StringArrayVar(&c.Keep, "keep", nil, "`COLUMNS` to copy to the output, such as an id")
	flags.StringVar(&b.version, "version", "", "`number` of the model's version (default: the highest that gets traffic)")
	flags.StringArrayVar(&b.parameters, "param", nil, "`NAME=VALUE` overlays one of the model's parameters; VALUE is JSON or else a string")
	flags.StringVar(&b.priority, "priority", infer.Normal.String(), "`level` at which to wait for a busy model: high, normal or low")
	flags.BoolVar(&c.Whole, "whole", false, "write each output as one JSON value with all its dimensions")
	flags.BoolVar(&c.Reading.NoHeader, "no-header", false, "the first line is a row")
	flags.IntVar(&c.Reading.HeaderLine, "header-line", 0, "`number` of the line that names the columns (default: found in the file)")
	flags.StringVar(&c.Reading.Delimiter, "delimiter", "", "one `character`, tab, or none for one value a line (default: found in the file)")
	flags.StringVar(&b.decimal, "decimal", "", "decimal `mark`: point or comma (default: found in the file)")
	flags.StringVar(&b.encoding, "encoding", "", encodingUsage)
	flags.IntVar(&c.Concurrency, "concurrency", 0, "`number` of requests to keep open (default: as many as keep the replicas busy)")
	flags.DurationVar(&c.MaxWait, "max-wait", defaultBatchWait, "stop when the mesh has been unable to answer for this long; 0 is never")
}

func (b *batchJob) complete(cmd *cobra.Command, args []string) (err error) {
	c := &b.config
	c.Model, c.Input, c.Log = args[0], args[1], cmd.ErrOrStderr()
	c.Parameters, err = parseParameters(b.parameters)
	if err != nil {
		return err
	}
	c.Version, err = ingress.ParseVersion(b.version)
	if err != nil {
		return fmt.Errorf("--version: %w", err)
	}
	c.Priority, err = infer.ParsePriority(b.priority)
	if err != nil {
		return fmt.Errorf("--%w", err)
	}
	c.Decimal, err = table.ParseDecimal(b.decimal)
	if err != nil {
		return err
	}
	c.Reading.Encoding, err = charset.Lookup(b.encoding)
	if err != nil {
		return fmt.Errorf("--encoding: %w", err)
	}
	return c.Check()
}

func (b *batchJob) run(cmd *cobra.Command, n *node.Node, _ []string) error {
	rows, failed, err := bulk.Run(cmd.Context(), n, b.config)
	if err == nil && failed > 0 {
		return withExit(exitPartial, fmt.Errorf("%d of %d rows failed; each has its reason under \"error\" in %s", failed, rows, b.config.Out))
	}
	return err
}
