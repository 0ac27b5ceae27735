package results

import (
	"errors"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/parquet-go/parquet-go"
	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

// columnsOf reads a file with the reader, which the tests of package table compare with pyarrow.
func columnsOf(t *testing.T, path string) (*table.Table, []table.Row, map[string][]string) {
	opened, err := table.Open(t.Context(), path, table.Options{})
	require.NoError(t, err)
	var rows []table.Row
	columns := map[string][]string{}
	for row, err := range opened.Rows(t.Context()) {
		require.NoError(t, err)
		rows = append(rows, row)
		for i, cell := range row.Cells {
			columns[opened.Columns[i]] = append(columns[opened.Columns[i]], map[table.Kind]string{table.Null: "null", table.Text: "'"}[cell.Kind]+cell.Text)
		}
	}
	return opened, rows, columns
}

func TestParquetResumesAndKeepsTypes(t *testing.T) {
	records := filepath.Join(t.TempDir(), "in.jsonl")
	require.NoError(t, os.WriteFile(records, []byte(`{"n": 9007199254740993, "f": 1, "mixed": 1, "o": {"z":[1],"a":"x"}, "s": "007"}
{"n": null, "f": 0.5, "mixed": "a", "o": {"z":[],"a":null}, "s": ""}
{"n": 2, "f": NaN, "mixed": null, "o": null, "s": null}`), 0o644))
	infos := []tensor.Info{
		{Name: "y", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}}, {Name: "label", Datatype: tensor.Bytes, Shape: tensor.Shape{-1}},
		{Name: "boxes", Datatype: tensor.Uint64, Shape: tensor.Shape{-1}},
	}
	answers := [][]tensor.Tensor{
		{
			tensor.New("y", tensor.Shape{1, 2}, []float32{0.5, float32(math.Inf(-1))}), tensor.NewBytes("label", tensor.Shape{1}, []string{"é"}),
			tensor.New("boxes", tensor.Shape{1}, []uint64{math.MaxUint64}),
		},
		nil,
		{
			tensor.New("y", tensor.Shape{1, 2}, []float32{float32(math.NaN()), 2}), tensor.NewBytes("label", tensor.Shape{1}, []string{"\xff"}),
			tensor.New("boxes", tensor.Shape{2}, []uint64{1, 2}),
		},
	}
	job := []Fact{{Name: "the model", Value: "m"}}

	for _, source := range []string{"../table/testdata/default.parquet", "../table/testdata/v2.parquet", "../table/testdata/spark.parquet", records} {
		input, rows, want := columnsOf(t, source)
		kept := make([]int, len(input.Columns))
		for i := range kept {
			kept[i] = i
		}
		path := filepath.Join(t.TempDir(), "out.parquet")
		format, err := NewFormat(path, input.Columns, infos, false)
		require.NoError(t, err)
		// Each run adds one row, and all but the last stop there.
		for i, row := range rows {
			require.NoFileExists(t, path)
			out, err := format.Open(t.Context(), path, job, input, kept)
			require.NoError(t, err)
			done, _ := out.Rows()
			require.EqualValues(t, i, done)
			text, failed := format.AppendRow(nil, row.Cells, answers[i], []error{nil, errors.New("bad"), nil}[i])
			require.NoError(t, errors.Join(out.Add(text, 1, boolToInt(failed)), out.Save()))
			if i == len(rows)-1 {
				require.NoError(t, out.Finish(), source)
			}
			require.NoError(t, out.Close())
		}

		want["y"], want["label"] = []string{"[0.5,-Infinity]", "null", "[NaN,2]"}, []string{"'é", "null", `{"b64":"/w=="}`}
		want["boxes"], want["error"] = []string{"[18446744073709551615]", "null", "[1,2]"}, []string{"null", "'bad", "null"}
		if !input.Parquet {
			want["mixed"] = []string{"'1", `'"a"`, "null"}
		}
		output, _, got := columnsOf(t, path)
		require.Equal(t, want, got, source)
		require.Equal(t, append(input.Columns, "y", "label", "boxes", "error"), output.Columns)
		require.NoError(t, table.WithParquet(path, func(file *parquet.File) error {
			y, _ := file.Schema().Lookup("y", "list", "element")
			require.Equal(t, parquet.Float, y.Node.Type().Kind())
			return nil
		}))
		left, err := os.ReadDir(filepath.Dir(path))
		require.NoError(t, err)
		require.Len(t, left, 1)

		again, err := format.Open(t.Context(), path, job, input, kept)
		require.NoError(t, err)
		all, failed := again.Rows()
		require.Equal(t, []any{true, int64(3), int64(1)}, []any{again.Finished(), all, failed})
		_, err = format.Open(t.Context(), path, []Fact{{Name: "the model", Value: "other"}}, input, kept)
		require.ErrorContains(t, err, "the model has changed")
		_, err = format.Open(t.Context(), "../table/testdata/v2.parquet", job, input, kept)
		require.ErrorContains(t, err, "no job wrote it")
	}
}
