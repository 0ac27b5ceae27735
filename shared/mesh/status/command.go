package status

import (
	"strings"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

// StartCommand is the command that starts a replica of a model.
func StartCommand(service spec.Service, model string) string {
	return CommandFor(string(service), model)
}

// CommandFor spells a jetinfer command whose argument is a model's name, which must not be taken for a flag.
func CommandFor(command, model string) string {
	if strings.HasPrefix(model, "-") {
		command += " --"
	}
	return "jetinfer " + command + " " + model
}
