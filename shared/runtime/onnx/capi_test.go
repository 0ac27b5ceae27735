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
)

// The C compiler compares the numbers in capi.h with the official header that the binding carries.
func TestNumbersMatchTheOfficialHeader(t *testing.T) {
	binding, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Dir}}", "github.com/yalue/onnxruntime_go").Output()
	require.NoError(t, err)
	compiler, err := exec.CommandContext(t.Context(), "go", "env", "CC").Output()
	require.NoError(t, err)
	header, err := os.ReadFile("capi.h")
	require.NoError(t, err)

	claims := []string{"api_version == ORT_API_VERSION", "code_invalid_argument == (int)ORT_INVALID_ARGUMENT"}
	for _, name := range []string{"Alloc", "Free"} {
		claims = append(claims, fmt.Sprintf("allocator_%s * sizeof(void *) == offsetof(OrtAllocator, %[1]s)", name))
	}
	positions := regexp.MustCompile(`at_(\w+) =`).FindAllStringSubmatch(string(header), -1)
	require.NotEmpty(t, positions)
	for _, position := range positions {
		claims = append(claims, fmt.Sprintf("at_%s * sizeof(void *) == offsetof(OrtApi, %[1]s)", position[1]))
	}
	program := []byte("#include \"capi.h\"\n#include \"onnxruntime_c_api.h\"\n")
	for _, claim := range claims {
		program = fmt.Appendf(program, "_Static_assert(%s, %[1]q);\n", claim)
	}
	source := filepath.Join(t.TempDir(), "claims.c")
	require.NoError(t, os.WriteFile(source, program, 0o644))
	command := append(strings.Fields(string(compiler)), "-fsyntax-only", "-I.", "-I"+strings.TrimSpace(string(binding)), source)
	output, err := exec.CommandContext(t.Context(), command[0], command[1:]...).CombinedOutput()
	require.NoError(t, err, string(output))
}
