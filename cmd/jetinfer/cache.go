package main

import (
	"cmp"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/safe"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/runtime/cache"
)

// shownRevision is how much of a revision's digest is shown, as in the log.
const shownRevision = 8

func cacheCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Show the model files, Python environments and libraries in this host's cache",
		Long: "Show what is in this host's cache (JETINFER_CACHE). Replicas free what their mesh no longer needs by themselves.\n" +
			"The caches of the Hugging Face Hub, pip and uv belong to those tools, and are neither shown nor pruned.",
		Example: "  jetinfer cache\n  jetinfer cache prune",
		Args:    noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			root, err := cache.Dir()
			if err != nil {
				return err
			}
			items, err := cache.List(root)
			if err != nil {
				return fmt.Errorf("reading the cache: %w", err)
			}
			if asJSON {
				return writeJSON(cmd.OutOrStdout(), map[string]any{"dir": root, "bytes": cache.Size(root), "items": items})
			}
			return printCache(cmd.OutOrStdout(), root, items)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the contents as JSON")
	cmd.AddCommand(pruneCommand())
	return cmd
}

func pruneCommand() *cobra.Command {
	var unusedFor time.Duration
	cmd := &cobra.Command{
		Use:   "prune",
		Short: "Delete the model files and Python environments that no process is using",
		Long: "Delete the model files and Python environments that no process is using, whichever mesh they are of.\n" +
			"It is safe while replicas run. One that needs them later fetches or builds them again.",
		Example: "  jetinfer cache prune\n  jetinfer cache prune --unused-for 168h",
		Args:    exactly(0),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if unusedFor < 0 {
				return usagef("--unused-for is %v; it cannot be negative", unusedFor)
			}
			root, err := cache.Dir()
			if err != nil {
				return err
			}
			before := cache.Size(root)
			if err := cache.Prune(root, unusedFor); err != nil {
				return fmt.Errorf("pruning the cache: %w", err)
			}
			left := cache.Size(root)
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Freed %s; %s left in %s\n", spec.Size(max(before-left, 0)).Rounded(), spec.Size(left).Rounded(), root)
			return err
		},
	}
	cmd.Flags().DurationVar(&unusedFor, "unused-for", 0, "keep what was used within this time")
	return cmd
}

func printCache(out io.Writer, root string, items []cache.Item) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	if len(items) > 0 {
		fmt.Fprintln(table, "KIND\tNAME\tSIZE\tLAST USED\tMODELS")
	}
	for _, item := range items {
		name, used := filepath.Base(item.Path), item.LastUsed.Format("2006-01-02 15:04")
		switch item.Kind {
		case cache.Revision:
			name = strings.TrimPrefix(name, cache.ModelOf(name)+"-")
			name = name[:min(len(name), shownRevision)]
		case cache.Library:
			name, used = filepath.Base(filepath.Dir(item.Path))+" "+name, "-"
		}
		if item.InUse {
			used = "in use"
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%s\t%s\n", item.Kind, safe.Line(name), spec.Size(item.Bytes).Rounded(), used, safe.Line(cmp.Or(strings.Join(item.Models, ", "), "-")))
	}
	fmt.Fprintf(table, "%s in %s\n", spec.Size(cache.Size(root)).Rounded(), root)
	return table.Flush()
}
