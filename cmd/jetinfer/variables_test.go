package main

import (
	"testing"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/require"
)

func upFlags(t *testing.T, args ...string) *pflag.FlagSet {
	up, _, err := newRoot().Find([]string{"up"})
	require.NoError(t, err)
	up.InitDefaultHelpFlag()
	require.NoError(t, up.ParseFlags(args))
	return up.Flags()
}

func TestVariablesFillWhatTheCommandLineLeavesOut(t *testing.T) {
	for name, value := range map[string]string{
		"HTTP": "127.0.0.1:1", "DRAIN_TIMEOUT": "1m", "MAX_REQUEST_SIZE": "2MiB", "ALLOW_HOST": "a,b", "LOG_LEVEL": "debug", "SYNC": "", "HELP": "true",
	} {
		t.Setenv("JETINFER_"+name, value)
	}
	flags := upFlags(t, "--http", "127.0.0.1:2")
	require.NoError(t, readVariables(flags))
	for name, want := range map[string]string{
		"http": "127.0.0.1:2", "drain-timeout": "1m0s", "max-request-size": "2MiB", "allow-host": "[a,b]", "log-level": "debug", "sync": "always", "help": "false",
	} {
		require.Equal(t, want, flags.Lookup(name).Value.String(), name)
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	t.Setenv("JETINFER_DRAIN_TIMEOUT", "30")
	t.Setenv("JETINFER_MAX_REQUEST_SIZE", "0")
	err := readVariables(upFlags(t))
	require.ErrorContains(t, err, "JETINFER_DRAIN_TIMEOUT")
	require.ErrorContains(t, err, "JETINFER_MAX_REQUEST_SIZE")
}
