package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEveryCommandHasAnExampleWithRealFlags(t *testing.T) {
	root := newRoot()
	visit(root, func(cmd *cobra.Command) {
		if cmd.Hidden {
			return
		}
		var help strings.Builder
		cmd.SetOut(&help)
		require.NoError(t, cmd.Help())
		_, example, _ := strings.Cut(help.String(), "Examples:\n")
		example, _, _ = strings.Cut(example, "\n\n")
		assert.Contains(t, example, cmd.CommandPath())
		assert.NotEmpty(t, cmd.Short, cmd.CommandPath())
		assert.False(t, cmd.Parent() == root && cmd.GroupID == "", "%s is in no group of help.go", cmd.CommandPath())
		for _, line := range strings.Split(example, "jetinfer ")[1:] {
			line, _, _ = strings.Cut(line, "|")
			words := strings.Fields(strings.ReplaceAll(line, ")", " "))
			used, _, err := root.Find(words)
			require.NoError(t, err, line)
			for _, word := range words {
				if flag, ok := strings.CutPrefix(word, "--"); ok {
					name, _, _ := strings.Cut(flag, "=")
					assert.NotNil(t, used.Flag(name), "%s has no flag %s", used.CommandPath(), word)
				}
			}
		}
	})
}

func TestScreenfulNeverScrolls(t *testing.T) {
	screen := screenful("a\nb\nc\nd\ne\n", 3)
	require.Equal(t, 2, strings.Count(screen, "\n"))
	require.Contains(t, screen, "b\n"+clearLine+"... and 3 more lines")
	require.Contains(t, screenful("a\nb\nc\nd\ne\n", 0), "e\n")
}
