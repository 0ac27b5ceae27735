package httpapi

import (
	"maps"
	"net/http"
	"strings"

	"github.com/jetinfer/jetinfer/shared/control/auth"
	"github.com/jetinfer/jetinfer/shared/control/monitor"
	"github.com/jetinfer/jetinfer/shared/mesh/status"
)

// polled is all that the dashboard reads in one turn. It is one answer, so that a turn costs a key one request of its rate.
type polled struct {
	Caller caller         `json:"caller"`
	Models []modelListing `json:"models"`
	// State is for operators.
	State *polledState `json:"state,omitempty"`
}

type caller struct {
	Name string    `json:"name,omitempty"`
	Role auth.Role `json:"role"`
}

type polledState struct {
	Survey   monitor.Survey             `json:"survey"`
	Replicas []status.Report            `json:"replicas"`
	GPUs     []status.GPU               `json:"gpus"`
	History  map[string]monitor.History `json:"history"`
	Broker   brokerAccess               `json:"broker"`
}

// brokerAccess is what a command needs to reach the gateway's broker. It holds no secret.
type brokerAccess struct {
	URL      string `json:"url"`
	NeedsKey bool   `json:"needs_key"`
	// Flags are those that go with --nats, by name.
	Flags map[string]string `json:"flags,omitempty"`
}

func (a *api) poll(w http.ResponseWriter, r *http.Request) error {
	since, err := parseSince(r.URL.Query())
	if err != nil {
		return err
	}
	answer := polled{Caller: caller{Role: auth.Operator}, Models: a.listModels(r.Context())}
	if key := auth.FromContext(r.Context()); key != nil {
		answer.Caller = caller{Name: key.Name, Role: key.Role}
	}
	if answer.Caller.Role == auth.Operator {
		answer.State = &polledState{
			Survey: a.mesh.Survey(), Replicas: a.mesh.Reports(), GPUs: a.mesh.GPUs(), History: a.mesh.History("", since), Broker: a.options.brokerAccess(),
		}
	}
	return writeJSON(w, http.StatusOK, answer)
}

func (o Options) brokerAccess() brokerAccess {
	address := o.Broker
	access := brokerAccess{URL: address.String(), NeedsKey: strings.Contains(address.URL, "@"), Flags: map[string]string{
		"nats-creds": address.CredsFile, "nats-ca": address.CAFile, "nats-cert": address.CertFile, "nats-key": address.KeyFile, "nats-fingerprint": address.Fingerprint,
	}}
	maps.DeleteFunc(access.Flags, func(_, value string) bool { return value == "" })
	if address.InProcess != nil { // The URL then has the process's own key, whether or not others need one.
		access.NeedsKey = o.Keys != nil
	}
	return access
}
