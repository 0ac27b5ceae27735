package results

import (
	"encoding/csv"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/table"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
)

func content(t require.TestingT, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

// A crash may come between any two steps, and may leave any part of what was written after the last save.
func TestResumeNeitherRepeatsNorLosesARow(t *testing.T) {
	dir, runs := t.TempDir(), 0
	rapid.Check(t, func(r *rapid.T) {
		runs++
		path, header := filepath.Join(dir, fmt.Sprint(runs)), rapid.SampledFrom([]string{"", "id,text\n"}).Draw(r, "header")
		row := func(i int64) string { return fmt.Sprintf("%d,\"two\nlines\"\n", i) }
		const total = 6
		for crashes := rapid.IntRange(0, 3).Draw(r, "crashes"); crashes >= 0; crashes-- {
			f, err := Open(path, nil, []byte(header))
			require.NoError(r, err)
			next, failed := f.Rows()
			require.Equal(r, next/2, failed)
			until := int64(total)
			if crashes > 0 {
				until = rapid.Int64Range(next, total).Draw(r, "until")
			}
			for ; next < until; next++ {
				require.NoError(r, f.Add([]byte(row(next)), 1, int(next%2)))
				if crashes > 0 && rapid.IntRange(0, 3).Draw(r, "save") == 0 {
					require.NoError(r, f.Save())
				}
			}
			if crashes == 0 {
				require.NoError(r, f.Finish())
			} else {
				require.NoError(r, f.flush())
				require.NoError(r, os.Truncate(path, rapid.Int64Range(f.journal.Before.Size, f.now.Size).Draw(r, "left")))
			}
			require.NoError(r, f.Close())
		}
		for i := range int64(total) {
			header += row(i)
		}
		require.Equal(r, header, content(r, path))
	})
}

func TestNothingElseIsOverwritten(t *testing.T) {
	path := filepath.Join(t.TempDir(), "out.csv")
	job := []Fact{{Name: "the input", Value: "1", Digest: true}, {Name: "the version", Value: "1"}}
	refused := func(text, reason string, job []Fact) {
		t.Helper()
		require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
		_, err := Open(path, job, nil)
		require.ErrorContains(t, err, reason)
		require.Equal(t, text, content(t, path))
	}
	refused("mine\n", "exists", job)

	require.NoError(t, os.Remove(path))
	f, err := Open(path, job, nil)
	require.NoError(t, err)
	require.NoError(t, f.Add([]byte("a\n"), 1, 0))
	require.NoError(t, f.flush())
	refused("a\n", "another run", job)
	require.NoError(t, f.Close())
	refused("mine\n", "has been changed", job)
	refused("a\n", "the input has changed", []Fact{{Name: "the input", Value: "2", Digest: true}})
	refused("a\n", `the version has changed since it was begun, from "1" to "2"`, []Fact{{Name: "the version", Value: "2"}})

	f, err = Open(path, job, nil)
	require.NoError(t, err)
	long := strings.Repeat("a\n", openingSize)
	require.NoError(t, f.Add([]byte(long), openingSize, 0))
	require.NoError(t, errors.Join(f.Finish(), f.Close()))
	for _, edited := range []string{long + "note\n", long[:len(long)-2], long[:len(long)-2] + "b\n"} {
		refused(edited, "has been changed", job)
	}

	require.NoError(t, os.WriteFile(path, []byte(long), 0o644))
	f, err = Open(path, job, nil)
	require.NoError(t, err)
	require.True(t, f.Finished())
	require.NoError(t, f.Close())

	require.NoError(t, os.WriteFile(JournalPath(path), []byte("my notes"), 0o644))
	refused("", "is not the progress of a job", job)
}

func TestFormats(t *testing.T) {
	infos := []tensor.Info{
		{Name: "label", Datatype: tensor.Bytes, Shape: tensor.Shape{-1, 1}},
		{Name: "p", Datatype: tensor.FP32, Shape: tensor.Shape{-1, 2}},
		{Name: "error", Datatype: tensor.Int64, Shape: tensor.Shape{-1, -1}, Optional: true},
	}
	one := []tensor.Tensor{
		tensor.NewBytes("label", tensor.Shape{1, 1}, []string{"=1+1"}),
		tensor.New("p", tensor.Shape{1, 2}, []float32{-0.1, float32(math.NaN())}),
		tensor.New("error", tensor.Shape{1, 2}, []int64{math.MaxInt64, -1}),
	}
	two := []tensor.Tensor{tensor.NewBytes("label", tensor.Shape{2, 1}, []string{"a", "b"}), tensor.New("p", tensor.Shape{2, 2}, []float32{1, 2, 3, 4})}
	write := func(path string, whole bool) string {
		f, err := NewFormat(path, []string{"label", "@id"}, infos, whole)
		require.NoError(t, err)
		kept := []table.Cell{{Kind: table.Text, Text: "a;b"}, {Kind: table.JSON, Text: "-7"}}
		text, _ := f.AppendRow(f.Header(), kept, one, nil)
		text, _ = f.AppendRow(text, kept, two, nil)
		text, failed := f.AppendRow(text, kept, nil, errors.New("-bad\n\"row\""))
		require.True(t, failed)
		return string(text)
	}
	require.Equal(t, `input_label,'@id,label,p_0,p_1,output_error,error
"a;b",-7,'=1+1,-0.1,NaN,"[9223372036854775807,-1]",
"a;b",-7,"[""a"",""b""]","[1,3]","[2,4]",,
"a;b",-7,,,,,"'-bad
""row"""
`, write("out.CSV", false))
	require.Equal(t, `{"input_label":"a;b","@id":-7,"label":["=1+1"],"p":[-0.1,null],"output_error":[9223372036854775807,-1]}
{"input_label":"a;b","@id":-7,"label":[["a"],["b"]],"p":[[1,2],[3,4]]}
{"input_label":"a;b","@id":-7,"error":"-bad\n\"row\""}
`, write("out.jsonl", false))
	require.Contains(t, write("out.tsv", true), "label\tp\toutput_error\terror\n")
	require.Contains(t, write("out.tsv", true), "\t\"[[-0.1,null]]\"\t")
}

func TestTextNeverBecomesAFormula(t *testing.T) {
	for text, want := range map[string]string{
		"-5": "-5", "-1.5e-7": "-1.5e-7", "-2,5": "-2,5", "a=b": "a=b", "": "",
		"=A1": "'=A1", "+1": "'+1", "-1+1": "'-1+1", "-A1": "'-A1", "@SUM(A1)": "'@SUM(A1)", "  =A1": "'  =A1", "\tx": "'\tx", "\n=A1": "'\n'=A1",
		"x;=1+1;": "x;'=1+1;", "a; b;-5": "a; b;-5", "x\r@A1": "x\r'@A1", `x;"=1`: `x;'"=1`,
		"-1\n": "'-1\n", "＝A1": "'＝A1", "\ufeff=A1": "'\ufeff=A1",
	} {
		cells, err := csv.NewReader(strings.NewReader(string((&Format{delimiter: ','}).appendText([]byte("x,"), text)))).Read()
		require.NoError(t, err)
		require.Equal(t, []string{"x", want}, cells)
	}
}
