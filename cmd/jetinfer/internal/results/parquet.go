package results

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/parquet-go/parquet-go"
	"github.com/tidwall/gjson"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
)

// summaryKey is the entry of a Parquet file's metadata that says which job wrote it.
const summaryKey = "jetinfer.batch"

// anyRank stands in the spool for the rank of a typed value, which is one result whatever its depth.
const anyRank = -1

// Output takes the rows of a job. A *File is one, and says what the methods do.
type Output interface {
	Path() string
	Rows() (all, failed int64)
	Finished() bool
	Add(text []byte, rows, failed int) error
	Save() error
	Finish() error
	Close() error
}

// Path names the file that has the rows so far.
func (f *File) Path() string { return f.path }

func isParquet(path string) bool { return strings.EqualFold(filepath.Ext(path), ".parquet") }

func spoolPath(output string) string { return output + ".rows" }

// Files lists what a job with this output writes.
func Files(output string) []string {
	if isParquet(output) {
		return []string{output, spoolPath(output), JournalPath(spoolPath(output))}
	}
	return []string{output, JournalPath(output)}
}

// Open starts or resumes the output at path, for rows that keep these columns of input. Finish gives up when ctx ends.
func (f *Format) Open(ctx context.Context, path string, job []Fact, input *table.Table, kept []int) (Output, error) {
	if !f.parquet {
		return Open(path, job, f.Header())
	}
	p := &parquetOutput{path: path, summary: summary{Job: job}}
	p.convert = func(to io.Writer) error { return f.writeParquet(ctx, to, spoolPath(path), p.summary, input, kept) }
	info, err := os.Stat(path)
	if err == nil && (info.Size() > 0 || !info.Mode().IsRegular()) {
		return p, p.readSummary(job)
	}
	p.File, err = Open(spoolPath(path), job, nil)
	return p, err
}

// parquetOutput gathers its rows in a spool, and turns that into the output when the last has come.
//
// A Parquet file cannot be read, or added to, until its footer is written, so a killed job would lose it all. The spool
// is an ordinary File and resumes like one. It also lets the types of columns follow from all of their values.
type parquetOutput struct {
	// File is the spool. It is nil if an earlier run has finished the job.
	*File
	path    string
	summary summary
	convert func(io.Writer) error
}

// summary does for a finished Parquet file what the journal does for others.
type summary struct {
	Job    []Fact `json:"job"`
	Rows   int64  `json:"rows"`
	Failed int64  `json:"failed"`
}

func (p *parquetOutput) readSummary(job []Fact) error {
	p.summary = summary{}
	err := table.WithParquet(p.path, func(file *parquet.File) error {
		text, _ := file.Lookup(summaryKey)
		return json.Unmarshal([]byte(text), &p.summary)
	})
	if err != nil {
		return fmt.Errorf("%s exists, and no job wrote it; delete it or choose another --out", p.path)
	}
	if err := sameJob(p.summary.Job, job); err != nil {
		return fmt.Errorf("%s is from another job: %w; to start again, delete it or choose another --out", p.path, err)
	}
	return p.dropSpool() // The run that finished may have been killed before it did.
}

func (p *parquetOutput) dropSpool() error {
	for _, path := range Files(p.path)[1:] {
		if err := os.Remove(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

func (p *parquetOutput) Finished() bool { return p.File == nil }

func (p *parquetOutput) Rows() (all, failed int64) {
	if p.File == nil {
		return p.summary.Rows, p.summary.Failed
	}
	return p.File.Rows()
}

// Finish makes the output appear whole, in one step.
func (p *parquetOutput) Finish() error {
	if err := p.Save(); err != nil {
		return err
	}
	p.summary.Rows, p.summary.Failed = p.Rows()
	// The spool's lock makes one name enough, and the dot keeps it from being a row of an input folder.
	draft, err := os.Create(filepath.Join(filepath.Dir(p.path), "."+filepath.Base(p.path)+".new"))
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if err := errors.Join(p.convert(draft), draft.Sync(), draft.Close()); err != nil {
		return fmt.Errorf("writing %s: %w; the results are safe in %s, and the same command tries again", p.path, err, p.Path())
	}
	if err := os.Rename(draft.Name(), p.path); err != nil {
		return err
	}
	return p.dropSpool()
}

func (p *parquetOutput) Close() error {
	if p.File == nil {
		return nil
	}
	return p.File.Close()
}

// appendSpooled adds a row of the spool: a JSON array with the rank and then the value of each column. NaN and Infinity are written as such.
func (f *Format) appendSpooled(buf []byte, kept []table.Cell, values []value, failure error) []byte {
	buf = append(buf, '[')
	for _, cell := range kept {
		buf = append(buf, "0,"...)
		switch cell.Kind {
		case table.JSON:
			buf = append(buf, cell.Text...)
		case table.Text, table.Path:
			buf = AppendString(buf, cell.Text)
		default:
			buf = append(buf, "null"...)
		}
		buf = append(buf, ',')
	}
	for i := range f.outputs {
		if failure != nil || values[i].json == "" {
			buf = append(buf, "0,null,"...)
			continue
		}
		rank := len(values[i].Shape)
		if f.Typed {
			rank = anyRank
		}
		buf = append(strconv.AppendInt(buf, int64(rank), 10), ',')
		buf = append(appendWithNonFinite(buf, values[i]), ',')
	}
	if failure != nil {
		return append(AppendString(append(buf, "0,"...), failure.Error()), "]\n"...)
	}
	return append(buf, "0,null]\n"...)
}

// appendWithNonFinite puts back the numbers for which JSON has null.
func appendWithNonFinite(buf []byte, v value) []byte {
	rest := v.json
	if v.Datatype.IsFloat() && strings.Contains(rest, "null") {
		for _, number := range v.Float64s() {
			if number-number != 0 {
				before, after, _ := strings.Cut(rest, "null")
				buf, rest = append(append(buf, before...), nonFinite(number)...), after
			}
		}
	}
	return append(buf, rest...)
}

// readSpool calls use with the ranks and values of each row in turn, and the bytes that they take.
func readSpool(ctx context.Context, path string, use func(row []gjson.Result, size int) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	for lines := bufio.NewReaderSize(file, bufferSize); ctx.Err() == nil; {
		line, err := lines.ReadString('\n')
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = use(table.ParseJSON(line).Array(), len(line))
		}
		if err != nil {
			return err
		}
	}
	return context.Cause(ctx)
}
