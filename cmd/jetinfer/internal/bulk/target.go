package bulk

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/core/tensor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
	"github.com/jetinfer/jetinfer/shared/serve/node"
)

// maxRequestRows keeps one request short, however large the model's batches are.
const maxRequestRows = 256

// target is the version that a job calls, and what the mesh says about it.
type target struct {
	*spec.Version
	node     *node.Node
	observer *status.Observer
	// parts are the version and, for an ensemble, every version that its steps may reach.
	parts []*spec.Version
	// digest changes with whatever in the parts could change an answer.
	digest string
}

// findTarget never draws a version by traffic, since all rows of a job go to one.
func findTarget(ctx context.Context, n *node.Node, name string, number int) (*target, error) {
	parts, err := reachable(ctx, n, name, number)
	if err != nil {
		return nil, err
	}
	if parts[0].RunsOnce() {
		return nil, infer.Errorf(infer.Unsupported, "%v streams or keeps sequences, so a row cannot be run again after a fault", parts[0])
	}
	observer, err := n.Observer()
	return &target{Version: parts[0], node: n, observer: observer, parts: parts, digest: digestOf(parts)}, err
}

func reachable(ctx context.Context, n *node.Node, name string, number int) ([]*spec.Version, error) {
	versions, err := called(ctx, n, name, number)
	if err != nil {
		return nil, err
	}
	parts := []*spec.Version{versions[len(versions)-1]}
	for i := 0; i < len(parts); i++ {
		for _, step := range parts[i].ModelSteps() {
			versions, err = called(ctx, n, step.Model, step.Version)
			if err != nil {
				return nil, fmt.Errorf("step %q of %v: %w", step.Name, parts[i], err)
			}
			for _, v := range versions {
				if !slices.ContainsFunc(parts, func(known *spec.Version) bool { return known.Revision == v.Revision }) {
					parts = append(parts, v)
				}
			}
		}
	}
	return parts, nil
}

// called gives the versions that a call may go to.
func called(ctx context.Context, n *node.Node, name string, number int) ([]*spec.Version, error) {
	model, err := n.Catalog.Model(ctx, name)
	if err != nil {
		return nil, err
	}
	return model.Addressed(number)
}

// digestOf leaves out how the versions are served, which an operator may tune between two runs.
func digestOf(parts []*spec.Version) string {
	digest := sha256.New()
	for _, v := range parts {
		var steps []spec.Step
		var from map[string]string
		if v.Ensemble != nil {
			steps, from = v.Ensemble.Steps, v.Ensemble.From
		}
		// These were decoded from JSON, and a hash takes every write.
		_ = json.NewEncoder(digest).Encode([]any{v.Model, v.Number, v.Entry, v.Inputs, v.Outputs, v.Parameters, v.Op, v.With, steps, from, v.Files, v.HubFiles})
	}
	return fmt.Sprintf("%x", digest.Sum(nil))
}

// checkUnchanged fails if a push has replaced any part.
func (t *target) checkUnchanged(ctx context.Context) error {
	parts, err := reachable(ctx, t.node, t.Model, t.Number)
	if err == nil && digestOf(parts) != t.digest {
		err = fmt.Errorf("%v was pushed anew while the job ran, and one output never mixes two models", t.Version)
	}
	return err
}

// requestRows is how many rows may share a request and get the answers that they would get alone.
func (t *target) requestRows() int {
	// An operation pads what it is given to the longest row, and an ensemble may pass that on.
	varies := func(info tensor.Info) bool { return len(info.Shape) == 0 || slices.Contains(info.Shape[1:], -1) }
	if (t.Ensemble != nil || t.Op != "" || t.Batch != nil && t.Batch.Pad != nil) && slices.ContainsFunc(t.Outputs, varies) {
		return 1
	}
	rows := maxRequestRows
	for _, v := range t.parts {
		switch {
		case v.Ensemble != nil:
		case v.Batch == nil || v.TakesLists() || v.BatchNeedsProof() && !t.probed(v): // Nothing ties the outputs of a list's request to its rows.
			return 1
		default:
			rows = min(rows, v.Batch.MaxRows)
		}
	}
	return rows
}

// probed reports whether a replica has found that the version's rows are independent.
func (t *target) probed(v *spec.Version) bool {
	return slices.ContainsFunc(t.observer.Reports(), func(report status.Report) bool {
		revision, _ := report.Revision(v)
		return revision.Batches
	})
}

// obstacle says what keeps every row from being answered, or nothing.
func (t *target) obstacle() string {
	if !t.node.Conn.Connected() {
		return "the broker cannot be reached"
	}
	reports := t.observer.Reports()
	for _, v := range t.parts {
		if !slices.ContainsFunc(reports, func(report status.Report) bool { return report.Serves(v.Model, v.Number) }) {
			return fmt.Sprintf("%v has no replica that is ready; `%s` starts one", v, status.StartCommand(v.Service, v.Model))
		}
	}
	return ""
}
