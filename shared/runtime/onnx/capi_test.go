package onnx_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	_ "github.com/yalue/onnxruntime_go" // Its module has the official header.

	"github.com/jetinfer/jetinfer/shared/format/modeldir"
)

// The C compiler compares the numbers and the calls in capi.h with the official header.
func TestNumbersMatchTheOfficialHeader(t *testing.T) {
	binding, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go").Output()
	require.NoError(t, err)
	compiler, err := exec.CommandContext(t.Context(), "go", "env", "CC").Output()
	require.NoError(t, err)
	header, err := os.ReadFile("capi.h")
	require.NoError(t, err)

	checks := []string{
		"api_version == ORT_API_VERSION", "code_invalid_argument == (int)ORT_INVALID_ARGUMENT",
		"log_error == (int)ORT_LOGGING_LEVEL_ERROR", "log_fatal == (int)ORT_LOGGING_LEVEL_FATAL",
		"arena_allocator == (int)OrtArenaAllocator", "default_memory == (int)OrtMemTypeDefault",
	}
	for level, name := range map[string]string{"none": "DISABLE_ALL", "basic": "ENABLE_BASIC", "extended": "ENABLE_EXTENDED", "all": "ENABLE_ALL"} {
		checks = append(checks, fmt.Sprintf("%d == (int)ORT_%s", modeldir.ONNXOptimizations[level], name))
	}
	for _, name := range []string{"Alloc", "Free"} {
		checks = append(checks, fmt.Sprintf("allocator_%s * sizeof(void *) == offsetof(OrtAllocator, %[1]s)", name))
	}
	for _, member := range regexp.MustCompile(`operator_([A-Z]\w+) =`).FindAllStringSubmatch(string(header), -1) {
		checks = append(checks, fmt.Sprintf("operator_%s * sizeof(void *) == offsetof(OrtCustomOp, %[1]s)", member[1]))
	}
	positions := regexp.MustCompile(`at_(\w+) =`).FindAllStringSubmatch(string(header), -1)
	require.NotEmpty(t, positions)
	for _, position := range positions {
		checks = append(checks, fmt.Sprintf("at_%s * sizeof(void *) == offsetof(OrtApi, %[1]s)", position[1]))
	}
	program := []byte(`#include "onnxruntime_c_api.h"
#define FUNCTION(name, ...) ((const OrtApi *)a->table)->name
#include "capi.h"
`)
	for _, check := range checks {
		program = fmt.Appendf(program, "_Static_assert(%s, %[1]q);\n", check)
	}
	source := filepath.Join(t.TempDir(), "checks.c")
	require.NoError(t, os.WriteFile(source, program, 0o644))
	// capi.h has its own names for handles, so only the number of arguments, and which are pointers, can be compared.
	command := append(strings.Fields(string(compiler)), "-fsyntax-only", "-Wno-incompatible-pointer-types", "-Werror=int-conversion",
		"-I.", "-I"+strings.TrimSpace(string(binding)), source)
	output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
	require.NoError(t, err, string(output))
}
