package main

import (
	"slices"

	"github.com/spf13/cobra"
)

// addHelp sorts the commands into groups, and gives cobra's own their examples.
// A command that no group names is listed last.
func addHelp(root *cobra.Command) {
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	for _, group := range []struct {
		title    string
		commands []string
	}{
		{"Serve models:", []string{"init", "check", "up", "push", "remove", "export"}},
		{"Call models:", []string{"infer", "batch", "task"}},
		{"Run the parts of a mesh:", []string{"broker", "gateway", "model", "preprocess", "ensemble", "agent", "key"}},
		{"Look around:", []string{"status", "doctor", "cache", "version", "completion", "help"}},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title})
		for _, cmd := range root.Commands() {
			if slices.Contains(group.commands, cmd.Name()) {
				cmd.GroupID = group.title
			}
		}
	}
	examples := map[string]string{
		"help":       "jetinfer help task submit",
		"completion": "source <(jetinfer completion bash)",
		"bash":       "jetinfer completion bash > ~/.local/share/bash-completion/completions/jetinfer",
		"zsh":        `jetinfer completion zsh > "${fpath[1]}/_jetinfer"`,
		"fish":       "jetinfer completion fish > ~/.config/fish/completions/jetinfer.fish",
		"powershell": "jetinfer completion powershell | Out-String | Invoke-Expression",
	}
	visit(root, func(cmd *cobra.Command) {
		if example, ok := examples[cmd.Name()]; ok {
			cmd.Example = "  " + example
		}
		if cmd.Name() == "help" {
			cmd.Args = helpTopic
		}
	})
}
