package rollout

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/broker"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// AwaitServed waits until each version of the models is served by some replica, or has
// failed to load on one. It returns the reason for each model that cannot answer in
// full, by name. Ensembles must come after their steps.
func AwaitServed(ctx context.Context, conn *broker.Conn, models []*spec.Model) (map[string]error, error) {
	observer, err := status.Observe(conn)
	if err != nil {
		return nil, err
	}
	defer observer.Close()
	// All are watched at once, since one may scale to zero again while another still loads.
	outcomes := map[*spec.Version]error{}
	err = observer.Await(ctx, func(reports []status.Report) bool {
		done := true
		for _, model := range models {
			for _, v := range model.Versions {
				if _, known := outcomes[v]; known {
					continue
				}
				if known, failure := loadOutcome(reports, v); known {
					outcomes[v] = failure
				} else {
					done = false
				}
			}
		}
		return done
	})
	if err != nil {
		return nil, err
	}
	failures := map[string]error{}
	for _, model := range models {
		for _, v := range model.Versions {
			if outcomes[v] != nil {
				failures[model.Name] = errors.Join(failures[model.Name], outcomes[v])
			}
		}
		for step := range failures {
			if failures[model.Name] == nil && model.Calls(step) {
				failures[model.Name] = fmt.Errorf("ensemble %q needs model %q", model.Name, step)
			}
		}
	}
	return failures, nil
}

// loadOutcome is known once some replica serves the version, or has failed to load it.
func loadOutcome(reports []status.Report, v *spec.Version) (known bool, failure error) {
	for _, report := range reports {
		if report.Serves(v.Model, v.Number) {
			return true, nil
		}
		if revision, _ := report.Revision(v); revision.State == status.Failed {
			failure = loadError(v, report, revision)
		}
	}
	return failure != nil, failure
}

// awaitState waits until every replica that hosts one of the versions has reached
// the state with it. It ends early, with their errors, once any has failed.
func awaitState(ctx context.Context, observer *status.Observer, versions []*spec.Version, want status.State, log *slog.Logger) error {
	var failures []error
	var behind string
	told := time.Now()
	err := observer.Await(ctx, func(reports []status.Report) bool {
		failures, behind = nil, ""
		for _, report := range reports {
			for _, v := range versions {
				revision, _ := report.Revision(v)
				switch {
				case !report.Hosts(v), revision.State == want, revision.State == status.Serving:
				case revision.State == status.Failed:
					failures = append(failures, loadError(v, report, revision))
				default:
					behind = fmt.Sprintf("%v on %s (pid %d)", v, report.Host, report.PID)
				}
			}
		}
		if behind != "" && time.Since(told) > 5*time.Second {
			told = time.Now()
			log.Info("waiting for " + behind)
		}
		return len(failures) > 0 || behind == ""
	})
	if err != nil {
		return fmt.Errorf("stopped waiting for %s: %w", behind, err)
	}
	return errors.Join(failures...)
}

func loadError(v *spec.Version, report status.Report, revision status.Revision) error {
	return fmt.Errorf("%v failed to load on %s (pid %d): %s", v, report.Host, report.PID, revision.Error)
}
