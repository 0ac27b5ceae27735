package status_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

func TestFindObstacle(t *testing.T) {
	replica := func(states ...status.State) status.Report {
		model := status.ModelReport{Places: 2, Revisions: []status.Revision{{Version: 9, State: status.Serving}}}
		for _, state := range states {
			model.Revisions = append(model.Revisions, status.Revision{Version: 1, State: state})
		}
		return status.Report{Service: spec.ServiceModel, Models: map[string]status.ModelReport{"m": model}}
	}
	withTasks := func(n int64) status.Report {
		report := replica(status.Serving)
		model := report.Models["m"]
		model.LongTasks = n
		report.Models["m"] = model
		return report
	}
	agent := func(offer status.Offer) status.Report {
		return status.Report{Service: status.Agent, Scaling: status.Scaling{Offers: map[string]status.Offer{"m": offer}}}
	}
	failed, draining := replica(status.Failed), replica(status.Serving)
	draining.Draining = true

	type reports = []status.Report
	for name, c := range map[string]struct {
		reports
		want status.Obstacle
	}{
		"nobody":                       {reports{{Service: status.Gateway}}, status.NoReplica},
		"one of two works":             {reports{failed, replica(status.Serving)}, ""},
		"all have failed":              {reports{failed, failed}, status.LoadFailed},
		"another still loads":          {reports{failed, replica(status.Loading)}, status.StillLoading},
		"another has not heard yet":    {reports{failed, replica()}, status.StillLoading},
		"a mended revision is staged":  {reports{replica(status.Failed, status.Loaded)}, status.StillLoading},
		"another host will be tried":   {reports{failed, agent(status.Offer{Capable: true})}, status.StillLoading},
		"an agent's replica crashes":   {reports{agent(status.Offer{Capable: true, Failed: 1})}, status.LoadFailed},
		"or is only being restarted":   {reports{agent(status.Offer{Capable: true, Failed: 1, Restarting: true})}, status.StillLoading},
		"one finishes what it has":     {reports{failed, draining}, status.NoReplica},
		"tasks hold every instance":    {reports{withTasks(2), failed}, status.HeldByTasks},
		"tasks leave an instance free": {reports{withTasks(2), withTasks(1)}, ""},
	} {
		require.Equal(t, c.want, status.FindObstacle(c.reports, &spec.Version{Model: "m", Number: 1, Service: spec.ServiceModel}), name)
	}
}
