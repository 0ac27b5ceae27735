package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"

	"golang.org/x/term"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/format/codec"
)

// writeRawOutput writes the one element of the named output. A file or a pipe gets its exact bytes.
func writeRawOutput(out io.Writer, infos []tensor.Info, outputs []tensor.Tensor, name string) error {
	output, ok := tensor.Find(outputs, name)
	if !ok {
		return fmt.Errorf("the result has no output %q; the model's are %s", name, tensor.Names(infos))
	}
	if n := output.Shape.Elements(); n != 1 {
		return fmt.Errorf("--output writes a single element, but %q has %d (shape %v); leave it out to get JSON", name, n, output.Shape)
	}
	info, _ := tensor.FindInfo(infos, name)
	body, _, err := codec.RawOutput(info, output)
	if err != nil {
		return err
	}
	if _, onScreen := terminalOf(out); onScreen {
		if bytes.IndexByte(body, 0) >= 0 {
			return fmt.Errorf("output %q is %d bytes that are not text; send it to a file with > FILE", name, len(body))
		}
		body = []byte(safe.Text(string(body)))
	}
	_, err = out.Write(body)
	return err
}

// endRawOutput keeps the shell's prompt off the output's line.
func endRawOutput(out io.Writer) {
	if _, onScreen := terminalOf(out); onScreen {
		fmt.Fprintln(out)
	}
}

func terminalOf(out io.Writer) (descriptor int, ok bool) {
	file, ok := out.(*os.File)
	if !ok {
		return 0, false
	}
	return int(file.Fd()), term.IsTerminal(int(file.Fd()))
}

// writeJSON prints a value on one line.
func writeJSON(out io.Writer, value any) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return writeJSONText(out, text)
}

func writeJSONText(out io.Writer, text []byte) error {
	_, err := out.Write(append(safe.JSON(text), '\n'))
	return err
}
