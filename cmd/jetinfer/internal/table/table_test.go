package table

import (
	"bytes"
	"encoding/csv"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

func save(t require.TestingT, dir, name, content string) string {
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o644))
	return path
}

func encode(t require.TestingT, e encoding.Encoding, text string) string {
	encoded, err := e.NewEncoder().String(text)
	require.NoError(t, err)
	return encoded
}

// read gives the columns and then each row, with | between the cells. The columns in numeric are spelled as JSON.
func read(t *testing.T, name, content string, options Options, numeric ...int) ([]string, error) {
	table, err := Open(t.Context(), save(t, t.TempDir(), name, content), options)
	if err != nil {
		return nil, err
	}
	count, mark, err := table.Survey(t.Context(), numeric, 0)
	if err != nil {
		return nil, err
	}
	lines := []string{strings.ToLower(strings.Join(table.Columns, "|"))}
	for row, err := range table.Rows(t.Context()) {
		require.NoError(t, err)
		var cells []string
		for _, cell := range row.Cells {
			cells = append(cells, cell.Text)
		}
		for _, column := range numeric {
			cells[column], _ = mark.Number(cells[column])
		}
		if row.Err != nil {
			cells = []string{fmt.Sprintf("line %d: %v", row.Line, row.Err)}
		}
		lines = append(lines, strings.Join(cells, "|"))
	}
	require.Len(t, lines, int(count)+1)
	return lines, nil
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const clean = "id,name,a,b\n1,Café,1.5,1234.25\n2,Zoë,-2.5,4000\n"
	const german = "id;name;a;b\n1;Café;1,5;1234,25\n2;Zoë;-2,5;4000\n"
	with := func(old, now string) string { return strings.ReplaceAll(clean, old, now) }
	for name, content := range map[string]string{
		"clean":                  clean,
		"BOM":                    byteOrderMark + clean,
		"UTF-16":                 encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), with(",", "\t")),
		"UTF-16 big-endian":      encode(t, unicode.UTF16(unicode.BigEndian, unicode.UseBOM), clean),
		"CR":                     with("\n", "\r"),
		"no last line end":       strings.TrimSpace(clean),
		"semicolons":             with(",", ";"),
		"decimal commas":         german,
		"quoted decimal commas":  "id,name,a,b\n1,Café,\"1,5\",\"1234,25\"\n2,Zoë,\"-2,5\",4000\n",
		"thousands with points":  strings.NewReplacer("1234", "1.234", "4000", "4.000").Replace(german),
		"thousands with commas":  strings.NewReplacer("1234.25", `"1,234.25"`, "4000", `"4,000"`).Replace(clean),
		"thousands with spaces":  strings.NewReplacer("1234", "1\u00a0234", "4000", "4\u202f000").Replace(german),
		"minus sign":             with("-", "\u2212"),
		"sep line":               "sep=;\r\n" + german,
		"header case and spaces": with("id,name,a,b", " ID , Name ,A, B "),
		"spaces after commas":    with(",", ", "),
		"blank lines":            with("\n", "\n\n \t \n"),
		"empty rows around":      ",,,\n\"\"\n" + clean + ",,,\n\n,,,\n\x1a",
		"trailing columns":       with("\n", ",,\n"),
		"trailing in rows only":  strings.Replace(with("\n", ",\n"), ",\n", "\n", 1),
		"title":                  "Sales, 2024\n\n" + clean,
		"padded title":           "Sales;;;\n;;;\n" + german,
		"title that is a name":   "Name\n" + clean,
		"comments":               "# Exported: 2017-06-09\n# Rows: 2\n" + clean,
		"groups above":           "Who,,Values,\n" + clean,
		"fence":                  "```csv\n" + clean + "```\n",
	} {
		for _, names := range [][]string{nil, {"name"}, {"id", "a", "b"}} {
			lines, err := read(t, "in.csv", content, Options{Names: names}, 2, 3)
			require.NoError(t, err, "%s, with %v", name, names)
			require.Equal(t, []string{"id|name|a|b", "1|Café|1.5|1234.25", "2|Zoë|-2.5|4000"}, lines, "%s, with %v", name, names)
		}
	}
}

func TestLayouts(t *testing.T) {
	x := Options{Names: []string{"x"}}
	cyrillic, err := charset.Lookup("windows-1251")
	require.NoError(t, err)
	for _, c := range []struct {
		name, content string
		options       Options
		want          []string
	}{
		{"a.csv", "1.5,2\n3,4\n", x, []string{"1|2", "1.5|2", "3|4"}},
		{"a.csv", "1,5;2,5\n3,5;4,5\n", x, []string{"1|2", "1,5|2,5", "3,5|4,5"}},
		{"a.csv", "x\n1,5\n2,5\n", x, []string{"x", "1,5", "2,5"}},
		{"a.csv", "x\none, two\nthree, four\nfive\n", x, []string{"x", "one, two", "three, four", "five"}},
		{"a.csv", "x\na;b\nc;d\n", x, []string{"x", "a;b", "c;d"}},
		{"a.csv", "id,x\n1,a;b;c\n2,d;e;f\n", x, []string{"id|x", "1|a;b;c", "2|d;e;f"}},
		{"a.csv", "id,0,1\n7,8,9\n", Options{Names: []string{"id"}}, []string{"id|0|1", "7|8|9"}},
		{"a.csv", "kind,a\nx,1\ny,2\n", x, []string{"kind|a", "x|1", "y|2"}},
		{"a.csv", ",a,b\n0,1,2\n", x, []string{"|a|b", "0|1|2"}},
		{"a.csv", "# a,b\n1,2\n", x, []string{"a|b", "1|2"}},
		{"a.csv", "0,1\n5,6\n", Options{HeaderLine: 1}, []string{"0|1", "5|6"}},
		{"a.csv", "0,1\n5,6\n", Options{NoHeader: true}, []string{"1|2", "0|1", "5|6"}},
		{"a.txt", "a, b\nc, d\n", Options{NoHeader: true, Delimiter: "none"}, []string{"1", "a, b", "c, d"}},
		{"a.csv", "x,y\n a , \n\"b\" ,\tc\n", Options{KeepSpaces: true}, []string{"x|y", " a | ", "b|\tc"}},
		{"a.csv", "x, y\n1, b\n", Options{KeepSpaces: true}, []string{"x|y", "1|b"}},
		{"a.csv", "x,y\n", x, []string{"x|y"}},
		{"a.csv", "x,y\r\n\"a\r\nb\",\"say \"\"hi\"\"\"\r\n", x, []string{"x|y", "a\nb|say \"hi\""}},
		{"a.tsv", "x\ty\n\"Hi\" he said\t5\" nail\n\"open\t1\n", x, []string{"x|y", `"Hi" he said|5" nail`, `"open|1`}},
		{"a.csv", "x,y\n1,\"open\n2,b\n3,\"c\"\n", x, []string{"x|y", "line 2: " + errOpenQuote.Error(), "2|b", "3|c"}},
		{"a.csv", "x,y\n1\n2,b\n", x, []string{"x|y", "line 2: the table has 2 columns, but this row has 1", "2|b"}},
		{"a.csv", "x,note\n7,\n1,234,\n", x, []string{"x|note", "7|", `line 3: the table has 2 columns, but this row has 3; a value that holds "," needs quotes`}},
		{"a.csv", encode(t, charmap.Windows1251, "x\nПривет\n"), Options{Encoding: cyrillic}, []string{"x", "Привет"}},
		{"a.jsonl", "{\"id\":9007199254740993,\"x\":[1,NaN]}\n\n{\"X\":\"a\",\"id\":null}", x, []string{"id|x", "9007199254740993|[1,NaN]", "|a"}},
		{"a.txt", "{\"x\":1}\n[2]\n{\"x\":1,\"x\":2}\n{\"x\":\n", x, []string{"x", "1", "line 2: it is not a JSON object, as the others are",
			`line 3: the key "x" is given twice`, "line 4: not valid JSON: unexpected end of JSON input"}},
		{"a.txt", "[1,2]\n[3,4]\n", x, []string{"1", "[1,2]", "[3,4]"}},
	} {
		lines, err := read(t, c.name, c.content, c.options)
		require.NoError(t, err, c.content)
		require.Equal(t, c.want, lines, c.content)
	}
}

// The rows are those that both pandas.read_csv and Python's csv find, less the empty ones at the end.
func TestEmptyRowsKeepTheirPlace(t *testing.T) {
	x := Options{Names: []string{"x"}}
	for _, c := range []struct {
		content string
		options Options
		want    []string
	}{
		{"x\r\nfirst\r\n\"\"\r\nthird\r\n", x, []string{"x", "first", "", "third"}},
		{"x\n\"\"\n\n \n\t\n\u00a0\nlast\n\"\"\n", x, []string{"x", "", "", "last"}},
		{",\nx,y\n,\n1,2\n , \n\"\",\"\"\n3,4\n,\n,\n", x, []string{"x|y", "|", "1|2", "|", "|", "3|4"}},
		{"x\ty\n1\t2\n\t\n \n3\t4\n\t\n", x, []string{"x|y", "1|2", "|", "3|4"}},
		{"Sales;\n;\nx;y\n;\n3;4\n", x, []string{"x|y", "|", "3|4"}},
		{"x,y\n1,2\n\"\"\n3,4\n", x, []string{"x|y", "1|2", "line 3: the table has 2 columns, but this row has 1", "3|4"}},
		{"x,y\n,\n,\n", x, []string{"x|y"}},
		{",\n5,6\n,\n7,8\n", x, []string{"1|2", "|", "5|6", "|", "7|8"}},
		{"\"\"\nsecond\n", Options{NoHeader: true}, []string{"1", "", "second"}},
		{"sep=;\n;\na;b\n", Options{NoHeader: true}, []string{"1|2", "|", "a|b"}},
	} {
		lines, err := read(t, "a.csv", c.content, c.options)
		require.NoError(t, err, "%q", c.content)
		require.Equal(t, c.want, lines, "%q", c.content)
	}
}

// Progress files hold a digest of the layout. The first is that of jobs which were begun when empty rows were dropped.
func TestOnlyEmptyRowsChangeTheLayout(t *testing.T) {
	for content, want := range map[string]string{
		"x,y\n1,2\n3,4\n,\n": `{}, delimiter ",", rows from line 2`,
		"x,y\n1,2\n,\n3,4\n": `{}, delimiter ",", rows from line 2, 1 empty rows`,
	} {
		table, err := Open(t.Context(), save(t, t.TempDir(), "a.csv", content), Options{})
		require.NoError(t, err)
		_, _, err = table.Survey(t.Context(), nil, 0)
		require.NoError(t, err)
		require.Equal(t, want, table.Layout)
	}
}

func TestWhatIsRefusedNamesItsCause(t *testing.T) {
	for _, c := range [][3]string{
		{"a.csv", "a,b\n\"1,234\",2\n", `line 2: "1,234" is ambiguous, and the other numbers do not settle it: with --decimal point it is 1234, and with --decimal comma it is 1.234`},
		{"a.csv", "a;b\n1.234;2\n", `"1.234" is ambiguous`},
		{"a.csv", "a\tb\n1.234\t2\n2.345\t2\n1,5\t2\n", `"1.234" is ambiguous`},
		{"a.csv", "a;b\n1.234;2\n1,5;2\n2,5;2\n0.5;2\n", `"1.234" is ambiguous`},
		{"a.csv", "0,1\n5,6\n", "--header-line 1 or --no-header"},
		{"a.csv", "5.1,setosa\n4.9,setosa\n", "--header-line 1 or --no-header"},
		{"a.csv", "nan,NaN\n5,6\n", "--header-line 1 or --no-header"},
		{"a.csv", "NA,NA\n5,6\n", "--header-line 1 or --no-header"},
		{"a.csv", "Reviews, March\n\nkey,body\n1,hello\n", "--header-line 1 or --header-line 3"},
		{"a.txt", "1.0e+00 2.0e+00\n3.0e+00 4.0e+00\n", "--delimiter ' '"},
		{"a.csv", "value\n1,5\n2,5\n", "--delimiter none"},
		{"a.csv", encode(t, charmap.Windows1251, "a\nПривет\n"), "line 2 is not UTF-8 text; save the file as UTF-8, or name its encoding with --encoding"},
		{"a.csv", encode(t, charmap.Windows1250, "id,city\r1,Brno\r2,Přerov\r"), "line 3 is not UTF-8"},
		{"a.csv", "a\n" + strings.Repeat("é\n", blockSize) + "\xe9", "line 65538 is not UTF-8"},
		{"a.jsonl", "{\"a\":\"é\"}\n{\"a\":\"\xe9\"}", "line 2 is not UTF-8"},
		{"a.csv", encode(t, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM), "a\n1\n"), "line 1 is not UTF-8 text: it has a NUL"},
		{"a.csv", "a\n1\n2\x00\x00\n", "line 3 is not UTF-8 text: it has a NUL"},
		{"a.xlsx", "PK\x03\x04rest", "save the sheet as CSV"},
		{"a.csv", "\n \n", "it is empty"},
		{"a.json", "{\n\"a\":[1]\n}", "one JSON object"},
		{"a.jsonl", "a,b\n", "no line of it is JSON"},
	} {
		_, err := read(t, c[0], c[1], Options{}, 0)
		require.ErrorContains(t, err, c[2], c[1])
	}
}

func TestNumbers(t *testing.T) {
	for text, want := range map[string]string{
		"007": "7", ".5": "0.5", "5.": "5", "+1E-3": "1E-3", "-1,234,567.80": "-1234567.80", "18446744073709551615": "18446744073709551615",
		"1,5": "", "0,123": "", "12,34,567": "", "1,2345": "", "1.2.3": "", "1 2": "", "5%": "", "$5": "", "(5)": "", "5-": "", "--5": "",
		"1e": "", ".": "", "": "", "0x10": "", "1_000": "", "1,234 567": "", "1,abc": "", "1.234,5": "",
	} {
		got, ok := Point.Number(text)
		require.Equal(t, want, got, text)
		require.Equal(t, want != "", ok, text)
	}
}

func TestALongLineCostsOneRow(t *testing.T) {
	lines, err := read(t, "a.csv", "x,y\n1,2\n1,2\n"+strings.Repeat("9", maxRowSize+1)+"\n3,4\n", Options{Delimiter: ","})
	require.NoError(t, err)
	require.Equal(t, []string{"x|y", "1|2", "1|2", "line 4: the line is longer than 16 MiB", "3|4"}, lines)
}

func TestFolder(t *testing.T) {
	dir := t.TempDir()
	for _, name := range []string{"b.png", "a/z.png", "a/Thumbs.db", ".DS_Store", "._b.png", ".git/HEAD", "__MACOSX/a", "__pycache__/m.pyc", "env/pyvenv.cfg", "env/bin/x", "out.csv"} {
		save(t, dir, name, "content")
	}
	notes := save(t, dir, "c.txt", encode(t, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), "é\r\n"))
	require.NoError(t, os.Symlink(dir, filepath.Join(dir, "a", "loop")))
	require.NoError(t, os.Symlink("nowhere", filepath.Join(dir, "broken")))
	options := Options{Exclude: []string{filepath.Join(dir, "out.csv")}}
	table, err := Open(t.Context(), dir, options)
	require.NoError(t, err)
	var names []string
	for row, err := range table.Rows(t.Context()) {
		require.NoError(t, err)
		require.Equal(t, row.Cells[FileColumn].Text == "broken", row.Err != nil)
		names = append(names, row.Cells[FileColumn].Text)
	}
	require.Equal(t, []string{"a/z.png", "b.png", "broken", "c.txt"}, names)

	content, err := ReadFile(notes, 100)
	require.NoError(t, err)
	content, err = PlainText(content, charset.Encoding{})
	require.NoError(t, err)
	require.Equal(t, "é\n", string(content))
	_, err = PlainText([]byte("a\nP\xf8erov"), charset.Encoding{})
	require.ErrorContains(t, err, "line 2 is not UTF-8")
	_, err = ReadFile(notes, 3)
	require.ErrorContains(t, err, "the limit is 3")

	save(t, dir, "b.png", "other content")
	changed, err := Open(t.Context(), dir, options)
	require.NoError(t, err)
	require.NotEqual(t, table.Digest, changed.Digest)
}

func TestWhatEncodingCSVWritesIsReadBack(t *testing.T) {
	dir := t.TempDir()
	encodings := []encoding.Encoding{unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM)}
	rapid.Check(t, func(r *rapid.T) {
		cell := rapid.StringMatching(`[aé1"]([ab1é語,;|"\t\n ]{0,6}[a1,;"\n])?`)
		rows := rapid.SliceOfN(rapid.SliceOfN(cell, 3, 3), 0, 8).Draw(r, "rows")
		var text bytes.Buffer
		writer := csv.NewWriter(&text)
		writer.Comma, writer.UseCRLF = rapid.SampledFrom([]rune(",;\t|")).Draw(r, "delimiter"), rapid.Bool().Draw(r, "crlf")
		require.NoError(r, writer.WriteAll(append([][]string{{"id", "x", "y"}}, rows...)))
		path := save(r, dir, "a.csv", encode(r, rapid.SampledFrom(encodings).Draw(r, "encoding"), text.String()))
		table, err := Open(t.Context(), path, Options{Names: []string{"x"}})
		require.NoError(r, err)
		got := [][]string{}
		for row, err := range table.Rows(t.Context()) {
			require.NoError(r, err)
			require.NoError(r, row.Err)
			got = append(got, []string{row.Cells[0].Text, row.Cells[1].Text, row.Cells[2].Text})
		}
		require.Equal(r, rows, got)
	})
}

func FuzzOpen(f *testing.F) {
	for _, seed := range []string{"a,x\n1,\"2\n3\"\n", "sep=;\na;x\r1,5;2\r", "{\"x\":[1,NaN]}\n[", "\xff\xfex\x00\n\x001\x00", "```\n,\n\"", "# a\n"} {
		f.Add([]byte(seed), false)
	}
	dir := f.TempDir()
	f.Fuzz(func(t *testing.T, content []byte, noHeader bool) {
		table, err := Open(t.Context(), save(t, dir, "a.csv", string(content)), Options{Names: []string{"x"}, NoHeader: noHeader})
		if err != nil {
			return
		}
		line := 0
		for row, err := range table.Rows(t.Context()) {
			require.NoError(t, err)
			require.Len(t, row.Cells, len(table.Columns))
			require.Greater(t, row.Line, line)
			line = row.Line
		}
	})
}
