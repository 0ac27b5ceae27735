package export

import (
	"bytes"
	"debug/elf"
	_ "embed" // for the Dockerfile
	"fmt"
	"slices"
	"text/template"
)

// usualPython is that of an image whose models need none. It still installs ONNX Runtime.
const usualPython = "3.12"

//go:embed Dockerfile.tmpl
var dockerfile string

// image fills in the Dockerfile. Only Packages are a user's text, and package modeldir lets those be nothing but Debian's names.
type image struct {
	Debian string
	// Python is that of the base image, and OtherPythons are installed beside it.
	Python       string
	OtherPythons []string
	Packages     []string
	// GPU is Models.GPU.
	GPU             bool
	Llama, LlamaGPU bool
}

func (i *image) addPython(series string) {
	if i.Python == "" {
		i.Python = series
	} else if series != i.Python && !slices.Contains(i.OtherPythons, series) {
		i.OtherPythons = append(i.OtherPythons, series)
	}
}

func (i *image) write(path string) error {
	if i.Python == "" {
		i.Python = usualPython
	}
	i.Packages = slices.Compact(slices.Sorted(slices.Values(i.Packages)))
	var text bytes.Buffer
	if err := template.Must(template.New("").Parse(dockerfile)).Execute(&text, i); err != nil {
		return err
	}
	return writeFile(path, text.Bytes())
}

// debianFor returns the oldest release of Debian whose C library is new enough for a program.
func debianFor(binary string) (string, error) {
	program, err := elf.Open(binary)
	if err != nil {
		return "", fmt.Errorf("the image gets a copy of this jetinfer, which is no Linux program; run the export on Linux, as in a container of jetinfer's own image: %w", err)
	}
	defer program.Close()
	symbols, _ := program.ImportedSymbols() // A static program has none.
	needed := 0
	for _, symbol := range symbols {
		var minor int
		if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); err == nil {
			needed = max(needed, minor)
		}
	}
	switch {
	case needed <= 36:
		return "bookworm", nil
	case needed <= 41:
		return "trixie", nil
	}
	return "", fmt.Errorf("the image gets a copy of this jetinfer, which needs glibc 2.%d, newer than Debian 13's; export with one that was built on an older system", needed)
}
