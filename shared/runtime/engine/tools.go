package engine

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/tidwall/gjson"
)

// dropsTools reports whether the engine would leave a request's tools out of the prompt without a word, since its chat template has no place for them.
func (p *plan) dropsTools(e *process) bool {
	templates := e.templates
	if _, own := findFlag(p.Args, "--chat-template"); p.Engine == transformers && !own {
		read := func(name string) string {
			text, _ := os.ReadFile(filepath.Join(p.dir, p.Weights, name)) // A model has only one of them.
			return string(text)
		}
		templates = read("chat_template.jinja") + read("chat_template.json") + gjson.Get(read(tokenizerFile), "chat_template").Raw
	}
	return templates != "" && !strings.Contains(templates, "tool")
}
