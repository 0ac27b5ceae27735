package modeldir

import (
	"io"
	"os"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

// maxSourceSize bounds how much of a Python file is searched for imports.
const maxSourceSize = 16 << 20

// pythonImport is the start of a dotted name in an import statement: `from ..a.b import c` has two dots, a and b.
type pythonImport struct {
	dots       int
	name, next string
}

// within returns the module that is imported from the package of a model, if there is one.
func (i pythonImport) within(model string) string {
	if i.dots == 0 && i.name == strings.ReplaceAll(model, "-", "_") {
		return i.next
	}
	return ""
}

func readImports(path string) ([]pythonImport, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	source, err := io.ReadAll(io.LimitReader(file, maxSourceSize))
	if text, notUnicode := charset.Decode(source); notUnicode == nil { // Python reads other encodings too, if a file declares one.
		source = text
	}
	return parseImports(string(source)), err
}

// parseImports finds the import statements of Python source, however deeply they are nested.
func parseImports(source string) []pythonImport {
	var imports []pythonImport
	for statement := range strings.SplitSeq(statements(source), ";") {
		if !strings.Contains(statement, "import") {
			continue
		}
		words := strings.Fields(strings.NewReplacer(".", " . ", ",", " , ", "*", " * ").Replace(statement))
		dots, from := 0, []string(nil)
		if words[0] == "from" {
			for words = words[1:]; len(words) > 0 && words[0] != "import"; words = words[1:] {
				if words[0] != "." {
					from = append(from, words[0])
				} else if len(from) == 0 {
					dots++
				}
			}
		}
		if len(words) == 0 || words[0] != "import" {
			continue
		}
		for item := range strings.SplitSeq(strings.Join(words[1:], " "), ",") {
			dotted, _, _ := strings.Cut(item, " as ")
			names := append(append(from[:len(from):len(from)], strings.Fields(strings.ReplaceAll(dotted, ".", " "))...), "", "")
			if names[0] != "" {
				imports = append(imports, pythonImport{dots: dots, name: names[0], next: names[1]})
			}
		}
	}
	return imports
}

// statements returns source without comments, strings and brackets, and with a semicolon after each statement.
func statements(source string) string {
	var code strings.Builder
	depth := 0
	for i := 0; i < len(source); i++ {
		switch c := source[i]; {
		case c == '#':
			for i+1 < len(source) && source[i+1] != '\n' && source[i+1] != '\r' {
				i++
			}
		case c == '"' || c == '\'':
			i = endOfString(source, i)
		case c == '\\':
			i = endOfEscape(source, i)
			code.WriteByte(' ')
		case c == '(' || c == '[' || c == '{':
			depth++
			code.WriteByte(' ')
		case c == ')' || c == ']' || c == '}':
			depth = max(depth-1, 0)
		case depth == 0 && (c == '\n' || c == '\r' || c == ':'):
			code.WriteByte(';')
		default:
			code.WriteByte(c)
		}
	}
	return code.String()
}

// endOfString returns the index of the last byte of the string that opens at start.
func endOfString(source string, start int) int {
	quote := source[start : start+1]
	if triple := strings.Repeat(quote, 3); strings.HasPrefix(source[start:], triple) {
		quote = triple
	}
	for i := start + len(quote); i < len(source); i++ {
		switch {
		case source[i] == '\\':
			i = endOfEscape(source, i)
		case strings.HasPrefix(source[i:], quote):
			return i + len(quote) - 1
		case source[i] == '\n' && len(quote) == 1:
			return i - 1
		}
	}
	return len(source)
}

// endOfEscape returns the index of the last byte that the backslash at start escapes.
func endOfEscape(source string, start int) int {
	if strings.HasPrefix(source[start+1:], "\r\n") {
		return start + 2
	}
	return start + 1
}
