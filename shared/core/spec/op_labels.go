package spec

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const maxLabelsFile = 64 << 20

// Labels names classes, either in place or in a file of the model's folder. Its
// JSON form is the list or the file's name.
type Labels struct {
	File string
	List []string
}

// MarshalJSON writes the file's name or the list.
func (l Labels) MarshalJSON() ([]byte, error) {
	if l.File != "" {
		return json.Marshal(l.File)
	}
	return json.Marshal(l.List)
}

// UnmarshalJSON reads a file's name or a list.
func (l *Labels) UnmarshalJSON(text []byte) (err error) {
	*l = Labels{}
	if json.Unmarshal(text, &l.File) == nil {
		return nil
	}
	var items []json.RawMessage
	if json.Unmarshal(text, &items) != nil {
		return errors.New("labels must be a list or the name of a file")
	}
	l.List, err = labelTexts(items)
	return err
}

// Read returns the labels in the order of their classes. A file holds one on each
// line, a JSON list, or a JSON object from index to label, alone or as `id2label`.
func (l Labels) Read(files fs.FS) ([]string, error) {
	if l.File == "" {
		return l.List, nil
	}
	return l.readFile(files, func(data []byte) ([]string, error) {
		// A line such as "[PAD]" starts like JSON, so only the name or valid JSON decides.
		trimmed := bytes.TrimSpace(data)
		if strings.EqualFold(path.Ext(l.File), ".json") || json.Valid(trimmed) && (trimmed[0] == '[' || trimmed[0] == '{') {
			return labelsFromJSON(trimmed)
		}
		return labelsFromLines(string(data))
	})
}

// ReadLines reads the file as Triton does: every line is a class, and a blank one has no label.
func (l Labels) ReadLines(files fs.FS) ([]string, error) {
	return l.readFile(files, func(data []byte) ([]string, error) { return labelLines(string(data)), nil })
}

func (l Labels) readFile(files fs.FS, parse func(data []byte) ([]string, error)) (labels []string, err error) {
	data, err := readLabelsFile(files, l.File)
	if err == nil {
		labels, err = parse(data)
	}
	if err != nil {
		return nil, fmt.Errorf("labels file %q: %w", l.File, err)
	}
	return labels, nil
}

func readLabelsFile(files fs.FS, name string) ([]byte, error) {
	file, err := files.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxLabelsFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxLabelsFile {
		return nil, fmt.Errorf("it is larger than %d bytes", maxLabelsFile)
	}
	text, err := charset.Decode(data)
	if err != nil {
		return nil, fmt.Errorf("%w; save the file as UTF-8", err)
	}
	return text, nil
}

func labelLines(text string) []string {
	// Old DOS programs end a file with Ctrl-Z.
	text = strings.TrimRight(strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text), " \t\n\x1a")
	if text == "" {
		return nil
	}
	return strings.Split(text, "\n")
}

func labelsFromLines(text string) ([]string, error) {
	labels := labelLines(text)
	if len(labels) == 0 {
		return nil, errors.New("it is empty")
	}
	for i, line := range labels {
		// Skipping the line, or counting it, could shift every later class without a sign.
		labels[i] = strings.TrimSpace(line)
		if labels[i] == "" {
			return nil, fmt.Errorf("line %d is blank; remove it, or give its class a label", i+1)
		}
	}
	return labels, nil
}

func labelsFromJSON(data []byte) ([]string, error) {
	var items []json.RawMessage
	if json.Unmarshal(data, &items) == nil {
		return labelTexts(items)
	}
	var byIndex map[string]json.RawMessage
	if err := json.Unmarshal(data, &byIndex); err != nil {
		return nil, fmt.Errorf("it is not a JSON list or object: %w", err)
	}
	if nested, ok := byIndex["id2label"]; ok {
		return labelsFromJSON(nested)
	}
	for i := range len(byIndex) {
		item, ok := byIndex[strconv.Itoa(i)]
		if !ok {
			return nil, fmt.Errorf("class %d has no label; an object must map every index from 0 on to a label, or have an id2label that does", i)
		}
		items = append(items, item)
	}
	return labelTexts(items)
}

// labelTexts reads JSON strings, and keeps numbers and booleans as they were written.
func labelTexts(items []json.RawMessage) ([]string, error) {
	labels := make([]string, len(items))
	for i, item := range items {
		if slices.Contains([]byte("[{n"), item[0]) {
			return nil, fmt.Errorf("label %d is %.40s; a label must be text or a number", i, item)
		}
		if json.Unmarshal(item, &labels[i]) != nil {
			labels[i] = string(item)
		}
	}
	return labels, nil
}
