package results

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
)

const (
	journalFormat  = "jetinfer batch 1"
	maxJournalSize = 1 << 20
)

// Fact is something that must be the same for all rows of one output.
type Fact struct {
	// Name completes "... has changed".
	Name string `json:"name"`
	// Value is compared, and shown unless it is a Digest.
	Value  string `json:"value"`
	Digest bool   `json:"digest,omitempty"`
}

// journal is the file beside an output that says which job wrote how much of it.
type journal struct {
	Format string `json:"format"`
	Job    []Fact `json:"job"`
	// Opening is how the output starts. It identifies one that has no saved row yet.
	Opening []byte `json:"opening"`
	// Before is the save before Saved, for an output whose end a disk has lost.
	Before   mark `json:"before"`
	Saved    mark `json:"saved"`
	Finished bool `json:"finished"`
}

// mark is a place in the output, between two rows.
type mark struct {
	Rows     int64  `json:"rows"`
	Failed   int64  `json:"failed"`
	Size     int64  `json:"size"`
	Checksum uint32 `json:"crc32"`
}

func (m mark) possible() bool { return m.Size >= 0 && 0 <= m.Failed && m.Failed <= m.Rows }

// JournalPath names the file that holds the progress of an output.
func JournalPath(output string) string { return output + ".progress" }

// readJournal gives nil if there is none.
func readJournal(output string) (*journal, error) {
	file, err := os.Open(JournalPath(output))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer file.Close()
	var j journal
	err = json.NewDecoder(io.LimitReader(file, maxJournalSize)).Decode(&j)
	if err != nil || j.Format != journalFormat || !j.Before.possible() || !j.Saved.possible() || j.Saved.Size < j.Before.Size {
		return nil, fmt.Errorf("%s is not the progress of a job that this release can read; delete it or choose another --out", file.Name())
	}
	return &j, nil
}

// write replaces the journal in one step.
func (j *journal) write(output string) error {
	text, err := json.MarshalIndent(j, "", "  ")
	if err != nil {
		return err
	}
	// The output's lock makes one name enough, and the dot keeps it from being a row of an input folder.
	draft, err := os.Create(filepath.Join(filepath.Dir(output), "."+filepath.Base(JournalPath(output))+".new"))
	if err != nil {
		return err
	}
	_, err = draft.Write(append(text, '\n'))
	if err = errors.Join(err, draft.Sync(), draft.Close()); err != nil {
		return errors.Join(err, os.Remove(draft.Name()))
	}
	return os.Rename(draft.Name(), JournalPath(output))
}

func sameJob(earlier, now []Fact) error {
	for _, fact := range now {
		i := slices.IndexFunc(earlier, func(other Fact) bool { return other.Name == fact.Name })
		switch {
		case i < 0 || fact.Digest && earlier[i].Value != fact.Value:
			return fmt.Errorf("%s has changed since it was begun", fact.Name)
		case earlier[i].Value != fact.Value:
			return fmt.Errorf("%s has changed since it was begun, from %.200q to %.200q", fact.Name, earlier[i].Value, fact.Value)
		}
	}
	return nil
}
