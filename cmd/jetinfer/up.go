package main

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/jetinfer/jetinfer/services/agent"
	"github.com/jetinfer/jetinfer/services/ensemble"
	"github.com/jetinfer/jetinfer/services/gateway"
	"github.com/jetinfer/jetinfer/services/model"
	"github.com/jetinfer/jetinfer/services/preprocess"
	"github.com/jetinfer/jetinfer/shared/control/natsserver"
	"github.com/jetinfer/jetinfer/shared/control/rollout"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/format/modeldir"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/runtime/runtimes"
	"github.com/jetinfer/jetinfer/shared/serve/direct"
	"github.com/jetinfer/jetinfer/shared/serve/replica"
)

const watchInterval = 250 * time.Millisecond

// up is a whole mesh in one process.
type up struct {
	models
	callbacks string
	watch     bool
	follow    bool
	broker    natsserver.Config
	gateway   gateway.Config
	agent     agent.Config
	out       io.Writer
	log       *slog.Logger
	folder    *rollout.Sync
	// behind is set while the folder has a change that could not be pushed.
	behind bool
}

func (a *app) upCommand() *cobra.Command {
	u := &up{}
	cmd := &cobra.Command{
		Use:   "up [DIR] [FILE.gguf...] [hf://OWNER/REPO...]",
		Short: "Serve the models in a folder, with the broker and all services in one process",
		Long: "Serve the models in DIR, and the GGUF files and models of the Hugging Face Hub that are named, with the broker and all services in one process.\n" +
			"A model is pushed only if its folder has changed since `up` last pushed it, so a restart keeps later pushes.",
		Example: "  jetinfer up examples/digits\n  jetinfer up my-model --watch\n  jetinfer up model.gguf\n  jetinfer up hf://sentence-transformers/all-MiniLM-L6-v2 hf://openai/whisper-tiny",
		Args:    folderOrIDs,
		RunE: func(cmd *cobra.Command, args []string) error {
			u.out, u.log = cmd.OutOrStdout(), a.logFor(cmd, u.inWorkspace())
			u.gateway.Log, u.broker.Access = u.log, u.gateway.Access
			return withModels(args, func(given models) error {
				u.models = given
				return unlessStopped(cmd.Context(), u.run(cmd))
			})
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&u.gateway.Broker.URL, "nats", "", "use the broker at this `URL` and start none")
	addNATSIdentityFlags(flags, &u.gateway.Broker)
	flags.BoolVar(&u.watch, "watch", false, "push again whenever a file in DIR changes")
	addFollowLinksFlag(flags, &u.follow)
	addBrokerFlags(flags, &u.broker)
	addNodeFlags(flags, &u.gateway.Config)
	addGatewayFlags(flags, &u.gateway)
	addAgentFlags(flags, &u.agent)
	addCallbacksFlag(flags, &u.callbacks)
	addAccessFlags(flags, &u.gateway.Access)
	return cmd
}

func (u *up) run(cmd *cobra.Command) error {
	ctx := cmd.Context()
	fingerprint, err := modeldir.Fingerprint(u.dir, runtimes.Readers())
	// A wrong DIR is refused before a data folder is made for it. Mistakes within DIR are for the push to report.
	if info, missing := os.Stat(u.dir); err != nil && (missing != nil || !info.IsDir()) {
		return err
	}
	var dataDir string
	if u.gateway.Broker.URL == "" {
		server, err := u.startBroker(ctx)
		if err != nil {
			return err
		}
		defer server.Close()
		// The flags are bound to these fields, so the agent's replicas get this address whole, whatever was given.
		u.gateway.Broker, dataDir = server.Address(), server.DataDir()
		if err := cmd.Flags().Set("nats-fingerprint", u.gateway.Broker.Fingerprint); err != nil {
			return err
		}
	}
	u.agent.Replica, err = replicaStarter(cmd, u.gateway.Broker.URL)
	if err != nil {
		return err
	}
	closeWorkspace, err := u.openWorkspace(cmd)
	if err != nil {
		return err
	}
	defer closeWorkspace()
	conn, err := broker.Connect(ctx, u.gateway.Broker, "jetinfer up", u.log)
	if err != nil {
		return err
	}
	defer conn.Close()
	u.folder = rollout.NewSync(conn, u.dir)
	// A mesh that has served before has callers, tasks and results, so nothing in DIR may keep it from starting.
	_, notPushed := u.push(ctx, dataDir != "")
	if notPushed != nil && (!u.folder.Resumed() || ctx.Err() != nil) {
		return notPushed
	}
	u.behind = notPushed != nil
	if notPushed != nil {
		fmt.Fprintf(u.out, "Not pushed: %v\n", u.withIDs(notPushed))
	}
	inventory, err := u.folder.Inventory(ctx)
	if err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	urls := make(chan string, 1)
	u.gateway.Ready = func(url string) { urls <- url }
	var url, grpc string
	u.gateway.ReadyGRPC = func(address string) { grpc = address }
	defer u.startServices(fail)()
	select {
	case url = <-urls:
	case <-ctx.Done():
		return context.Cause(ctx)
	}
	models, err := u.awaitModels(ctx, conn, inventory.Models)
	if err != nil {
		return err
	}
	printWelcome(u.out, welcome{
		dir: u.dir, url: url, grpc: grpc, broker: u.gateway.Broker.String(), dataDir: dataDir, unloaded: inventory.Unloaded,
		models: models, kept: inventory.Kept, removed: inventory.Removed, others: inventory.Others, keyed: u.gateway.Access.KeysFile != "",
	})
	if u.watch {
		u.pushChanges(ctx, fingerprint)
	}
	<-ctx.Done()
	return context.Cause(ctx)
}

// startBroker gives each DIR a data folder of its own, so that unrelated folders never see each other's models.
func (u *up) startBroker(ctx context.Context) (*natsserver.Server, error) {
	path, err := u.identity()
	if err != nil {
		return nil, err
	}
	digest := sha256.Sum256([]byte(path))
	if err := setDefaultDataDir(&u.broker, fmt.Sprintf("%s-%x", filepath.Base(path), digest[:4])); err != nil {
		return nil, err
	}
	return natsserver.Start(ctx, u.broker, u.log.With("service", "broker"))
}

// startServices returns a function that stops them in the order that work flows,
// so that each drains while those it calls still run. One that ends early calls fail.
func (u *up) startServices(fail context.CancelCauseFunc) (stop func()) {
	// start runs services until the function that it returns is called, which waits for them.
	start := func(services ...func(context.Context) error) (stop func()) {
		ctx, cancel := context.WithCancel(context.Background())
		var running sync.WaitGroup
		for _, run := range services {
			running.Go(func() { fail(cmp.Or(run(ctx), context.Canceled)) })
		}
		return func() {
			cancel()
			running.Wait()
		}
	}
	u.gateway.Process = direct.NewProcess()
	config := replica.Config{Config: u.gateway.Config, BesideAgent: true, Group: &replica.Group{}}
	u.agent.Config, u.agent.Embedded = config.Config, true
	stops := []func(){
		start(func(ctx context.Context) error { return gateway.Run(ctx, u.gateway) }),
		config.Group.StopCallers,
		start(func(ctx context.Context) error {
			return ensemble.Run(ctx, ensemble.Config{Config: config, Callbacks: u.callbacks})
		}),
		start(func(ctx context.Context) error { return agent.Run(ctx, u.agent) }),
		start(func(ctx context.Context) error { return model.Run(ctx, config) },
			func(ctx context.Context) error { return preprocess.Run(ctx, config) }),
	}
	return func() {
		u.log.Info("stopping; a second signal stops at once")
		for _, stop := range stops {
			stop()
		}
	}
}

func (u *up) push(ctx context.Context, newBroker bool) ([]rollout.Outcome, error) {
	// The data folder outlives edits to DIR, so an edit may change a signature that the mesh has stored.
	return u.folder.Push(ctx, rollout.Options{Force: true, FollowLinks: u.follow || u.onlyIDs(), Beside: u.beside, NewBroker: newBroker, Copies: u.gateway.Copies, Log: u.log})
}

// awaitModels returns those that loaded. The others' errors are in the log, and their replicas keep trying.
func (u *up) awaitModels(ctx context.Context, conn *broker.Conn, models []*spec.Model) ([]*spec.Model, error) {
	failures, err := rollout.AwaitServed(ctx, conn, models)
	if err != nil {
		return nil, err
	}
	var errs []error
	models = slices.DeleteFunc(models, func(model *spec.Model) bool {
		errs = append(errs, failures[model.Name])
		return failures[model.Name] != nil
	})
	if err := errors.Join(errs...); err != nil {
		if len(models) == 0 && !u.watch && !u.folder.Resumed() {
			return nil, err
		}
		fmt.Fprintf(u.out, "\nNot serving:\n%v\n", err)
	}
	return models, nil
}

// pushChanges pushes once the folder has changed and then stayed the same, since editors save in several steps.
func (u *up) pushChanges(ctx context.Context, pushed string) {
	for seen := pushed; broker.Sleep(ctx, watchInterval) == nil; {
		current, err := modeldir.Fingerprint(u.dir, runtimes.Readers())
		if err != nil {
			current = err.Error() // The push fails too, and says why.
		}
		if settled := current == seen; !settled || current == pushed {
			seen = current
			continue
		}
		pushed = u.reload(ctx, current)
	}
}

// reload returns the fingerprint that it has dealt with. It gives up, and returns none,
// when the folder changes again, so that a save can mend a load that never ends.
func (u *up) reload(ctx context.Context, fingerprint string) string {
	var watching sync.WaitGroup
	defer watching.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	watching.Go(func() {
		for broker.Sleep(ctx, watchInterval) == nil {
			if current, err := modeldir.Fingerprint(u.dir, runtimes.Readers()); err == nil && current != fingerprint {
				cancel()
			}
		}
	})
	outcomes, err := u.push(ctx, false)
	if err == nil && u.behind && !slices.ContainsFunc(outcomes, func(outcome rollout.Outcome) bool { return outcome.Changed }) {
		fmt.Fprintln(u.out, "Reverted: the folder is again as it was last pushed, so there is nothing to reload")
	}
	u.behind = err != nil
	if err != nil && ctx.Err() != nil {
		return ""
	}
	if err != nil {
		fmt.Fprintf(u.out, "Not reloaded: %v\n", u.withIDs(err))
	}
	for _, outcome := range outcomes {
		if outcome.Changed {
			printOutcome(u.out, outcome)
		}
	}
	return fingerprint
}
