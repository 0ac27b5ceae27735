package export

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/charset"
)

const (
	// maxScanned is the size above which a file is taken for weights or data.
	maxScanned = 4 << 20
	// shortestSecret keeps a variable such as USE_AUTH=true from being sought.
	shortestSecret = 12
)

var (
	secretNamePattern = regexp.MustCompile(`(?i)(TOKEN|SECRET|PASSWORD|PASSWD|_KEY)$`)
	// A reference such as ${TOKEN} or {password} matches none of these.
	passwordPattern = regexp.MustCompile(`://[^\s/:@"']*:([^\s/@"'${}<>]+)@`)
	tokenPatterns   = []struct {
		what    string
		pattern *regexp.Regexp
	}{
		{"a token in a URL", regexp.MustCompile(`://[\w-]{20,}@|[?&](?i:[\w-]*(signature|token|sig|api_?key))=[\w%.+/-]{16,}`)},
		{"a private key", regexp.MustCompile(`-----BEGIN [A-Z ]*PRIVATE KEY-----`)},
		{"a token", regexp.MustCompile(`\b(hf_[A-Za-z]{34}|gh[opsu]_[A-Za-z0-9]{36}|github_pat_\w{40,}|glpat-[\w-]{20,}|AKIA[A-Z0-9]{16}|sk-[\w-]*[A-Za-z0-9]{32,})\b`)},
		{"a token", regexp.MustCompile(`\bBearer [\w.~+/-]*\d[\w.~+/-]{15,}`)},
	}
	// settingPattern is for YAML alone, where a value cannot be a variable's name.
	settingPattern = regexp.MustCompile(`(?i)(api[-_]?key|secret|password|(access|auth|api|hf)[-_]token)["']?\s*:\s*["']?[\w+/=-]{8,}`)
	// placeholders stand for a password in comments and messages.
	placeholders = []string{"pass", "password", "passwd", "pwd", "secret", "token", "%s", "...", "***"}
)

// refuseSecrets reads the copy of a file. Its error names the original and the line, and never the secret.
func refuseSecrets(copied, original string) error {
	info, err := os.Stat(copied)
	if err != nil || info.Size() > maxScanned {
		return err
	}
	data, err := os.ReadFile(copied)
	if err != nil {
		return err
	}
	isYAML := slices.Contains([]string{".yaml", ".yml"}, strings.ToLower(filepath.Ext(copied)))
	text := string(charset.Convert(data))
	if what, at := findSecret(text, isYAML); what != "" {
		return fmt.Errorf("%s:%d has %s, which anyone with the image could read; take it from a variable instead, "+
			"as with ${NAME} in requirements, or list the file in .jetinferignore", original, 1+strings.Count(text[:at], "\n"), what)
	}
	return nil
}

// findSecret describes a secret in a text, and gives its offset.
func findSecret(text string, isYAML bool) (what string, at int) {
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		if secretNamePattern.MatchString(name) && len(value) >= shortestSecret && strings.Contains(text, value) {
			return "the value of " + name, strings.Index(text, value)
		}
	}
	for _, match := range passwordPattern.FindAllStringSubmatchIndex(text, -1) {
		if !slices.Contains(placeholders, strings.ToLower(text[match[2]:match[3]])) {
			return "a password in a URL", match[0]
		}
	}
	for _, kind := range tokenPatterns {
		if match := kind.pattern.FindStringIndex(text); match != nil {
			return kind.what, match[0]
		}
	}
	if !isYAML {
		return "", 0
	}
	if match := settingPattern.FindStringIndex(text); match != nil {
		return "a password or key", match[0]
	}
	return "", 0
}
