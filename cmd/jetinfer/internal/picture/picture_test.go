package picture_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/jetinfer/jetinfer/cmd/jetinfer/internal/picture"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/core/infer"
	"github.com/jetinfer/jetinfer/shared/core/spec"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

const device = "GPU-8f6c1a2b-0000-0000-0000-000000000000"

func busyMesh() picture.Mesh {
	now, idle := time.Now(), map[infer.Lane]status.Lane{infer.Live: {}}
	steps := []spec.Step{{Name: "look", Model: "net"}, {Name: "name", Model: "label"}, {Name: "both", Combine: spec.CombineMean}}
	return picture.Mesh{
		Time:   now,
		Models: []*spec.Model{{Name: "photos", Versions: []*spec.Version{{Service: spec.ServiceEnsemble, Ensemble: &spec.Ensemble{Steps: steps}}}}},
		Survey: monitor.Survey{Current: true, Findings: []monitor.Finding{
			{Kind: "load_failed", Severity: monitor.Error, Title: "label version 2 failed to load on box", Detail: "KeyError"},
			{Severity: monitor.Warning, Title: "net is holding up photos", Detail: "98% busy.", Command: "jetinfer model net"},
		}, Queues: []status.Queues{
			{Model: "label", Service: spec.ServiceModel, Lanes: idle, DesiredReplicas: 1, State: status.ConditionLoadFailed},
			{
				Model: "net", Replicas: 1, DesiredReplicas: 3, Running: 8, Waiting: 42, State: status.ConditionSaturated,
				Lanes: map[infer.Lane]status.Lane{infer.Live: {Waiting: 40, OldestAgeSeconds: 2.5}, infer.Tasks: {Waiting: 2}},
				Load:  status.Load{Rate: 123.4, ErrorRate: 0.1, LatencyP50MS: 9.5, LatencyP99MS: 2500, QueueWaitMS: 300, ComputeMS: 0.25, Busy: 0.98},
			},
			{
				Model: "photos", Service: spec.ServiceEnsemble, Lanes: idle, State: status.ConditionNoReplica,
				Versions: []status.VersionLoad{{Bottleneck: &status.Bottleneck{Step: "look", Model: "net", Saturated: true}}},
			},
		}},
		Replicas: []status.Report{{
			ID: "0123456789abcdef", Service: spec.ServiceModel, Host: "box", PID: 7, Started: now.Add(-3 * time.Hour),
			Models: map[string]status.ModelReport{
				"net":   {Revisions: []status.Revision{{Version: 1, State: status.Serving, Device: device}}},
				"label": {Revisions: []status.Revision{{Version: 2, State: status.Failed, Error: "load failed:\n" + strings.Repeat("frame\n", 20) + "KeyError"}}},
			},
		}},
		GPUs: []status.GPU{{
			UUID: device, Name: "H100", Host: "box", MemoryTotal: 80 << 30, MemoryUsed: new(int64(13 << 29)),
			Holders: []status.GPUHolder{{Model: "net", Version: 1, Reserved: 6 << 30}},
		}},
	}
}

func TestPicture(t *testing.T) {
	require.Equal(t, `MODEL   REPLICAS/DESIRED  LIVE  TASKS  RUNNING  RATE/S  ERRORS/S  P50     P99    BUSY
label   0/1               0     0      0        0       0         -       -      -     failed to load
net     1/3               40    2      8        123     0.10      9.5 ms  2.5 s  98%   saturated, oldest 2 s
photos  0/0               0     0      0        0       0         -       -      -     no replica: jetinfer ensemble photos

error: label version 2 failed to load on box
warning: net is holding up photos
  98% busy.
  Add a replica: jetinfer model net

STEP OF photos  MODEL   REPLICAS/DESIRED  WAITING  RATE/S  QUEUED  RAN      BUSY
look            net     1/3               42       123     300 ms  0.25 ms  98%   <- BOTTLENECK
name            label   0/1               0        0       -       -        -
both            (mean)

REPLICA   SERVICE  HOST  PID  UP   GPU           MODELS
89abcdef  model    box   7    3 h  GPU-8f6c1a2b  label (version 2 failed), net

label version 2 is not loaded on 89abcdef (box):
  load failed:
  ... (--json has all of it)
  frame
  frame
  frame
  frame
  KeyError

GPU           NAME  HOST  USED     TOTAL   BUSY  HELD BY
GPU-8f6c1a2b  H100  box   6.5 GiB  80 GiB  -     net version 1 (6 GiB)
`, busyMesh().String())
}

func TestTheAllClearIsTheSurveys(t *testing.T) {
	m := busyMesh()
	m.Findings, m.AllClear = nil, &monitor.AllClear{Title: "Ready, and idle", Detail: "No requests."}
	require.Contains(t, m.String(), "\n\nReady, and idle\n  No requests.\n\n")
}

func TestTextFromTheMeshStaysText(t *testing.T) {
	const odd = "\x1b[2J\t\r\u009b\xff"
	m := busyMesh()
	m.Replicas[0].Host, m.Replicas[0].ID, m.GPUs[0].Name, m.Queues[0].Model, m.Models[0].Name = odd+"\n", odd, odd, odd, odd
	m.Replicas[0].Models[odd] = status.ModelReport{Revisions: []status.Revision{{State: odd, Error: odd, Device: odd}}}
	m.Findings[1] = monitor.Finding{Title: odd + "\n", Detail: odd, Command: odd}
	require.False(t, strings.ContainsAny(m.String(), "\x1b\t\r\u009b"), "%q", m.String())
	require.Contains(t, m.String(), `\x1b[2J\t\r\u009b`)
}

func TestUnknownIsNotShownAsZero(t *testing.T) {
	m := busyMesh()
	m.Current, m.Queues[1].Lanes = false, nil
	require.Regexp(t, `\nnet +1/3 +\? +\? `, m.String())
	require.Equal(t, "The broker does not answer.\n", picture.Mesh{Survey: monitor.Survey{BrokerSilent: true}}.String())
	require.Equal(t, "No models. `jetinfer push DIR` adds some.\n\nNo replica or gateway runs.\n", picture.Mesh{}.String())
}
