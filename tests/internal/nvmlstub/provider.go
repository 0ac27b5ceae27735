package nvmlstub

import (
	_ "embed" // for the source below
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/runtime/onnx"
)

//go:embed testdata/provider.c
var providerSource string

// ONNXRuntime returns the variable that gives a process the real ONNX Runtime, with a CUDA provider that computes on the CPU.
func (h *Host) ONNXRuntime() string {
	h.t.Helper()
	_, library, err := onnx.Start(h.t.Context(), slog.New(slog.DiscardHandler))
	require.NoError(h.t, err)
	return "JETINFER_ONNXRUNTIME=" + h.compile("libprovider.so", providerSource, "-DREAL="+strconv.Quote(library))
}

// Break makes that provider's runs on a device fail with a message. With none, they give a wrong answer.
func (h *Host) Break(index int, message string) {
	h.t.Helper()
	require.NoError(h.t, os.WriteFile(filepath.Join(h.dir, "fault."+UUID(index)), []byte(message), 0o644))
}

// ProviderOptions has a line for each session that the provider has had on a device, such as "a=1 b=2".
func (h *Host) ProviderOptions(index int) []string {
	h.t.Helper()
	text, err := os.ReadFile(filepath.Join(h.dir, "options."+UUID(index)))
	require.NoError(h.t, err)
	return strings.Split(strings.TrimSpace(string(text)), "\n")
}
