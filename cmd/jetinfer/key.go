package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/shared/control/auth"
)

func keyCommand() *cobra.Command {
	var role, priority string
	var models []string
	cmd := &cobra.Command{
		Use:   "key NAME",
		Short: "Make a key, and its entry for the file that --keys names",
		Long: "Make a key for NAME. Its entry goes to standard output, and holds only the key's SHA-256.\n" +
			"The key itself goes to standard error, and is shown this once.",
		Example: "  jetinfer key admin --role operator >> keys.yaml\n  jetinfer key shop --role client >> keys.yaml\n" +
			"  jetinfer key reports --priority low --model embeddings --model ranker >> keys.yaml",
		Args: exactly(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := auth.CheckHolder(args[0], auth.Role(role)); err != nil {
				return withExit(exitUsage, err)
			}
			allowance, err := auth.NewAllowance(auth.Role(role), priority, models)
			if err != nil {
				return withExit(exitUsage, err)
			}
			secret := auth.NewSecret()
			if _, err := fmt.Fprint(cmd.OutOrStdout(), auth.Entry(args[0], auth.Role(role), secret)+auth.Limits(allowance)); err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.ErrOrStderr(), "The key of %s, which is not stored anywhere: %s\n", args[0], secret)
			return err
		},
	}
	cmd.Flags().StringVar(&role, "role", string(auth.Client), "`role` of the key: client, or operator, who can also run code on every replica")
	cmd.Flags().StringVar(&priority, "priority", "", "`level` that is the key's default and its highest: high, normal or low (default: normal, and it may ask for any)")
	cmd.Flags().StringArrayVar(&models, "model", nil, "`name` of a model that the key may use; repeat it for more (default: all)")
	return cmd
}
