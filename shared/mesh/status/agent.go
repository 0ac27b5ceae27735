package status

// Scaling is the part of an agent's report that other agents act on.
type Scaling struct {
	// Offers has an entry for each model that the agent is willing to start.
	Offers map[string]Offer `json:"offers,omitempty"`
	// Plan is the replicas that each agent should keep, by model and agent. Only a model's leading agent gives it.
	Plan map[string]map[string]int `json:"plan,omitempty"`
}

// Offer is what one agent does, and could do, for one model.
type Offer struct {
	// Replicas are those that it keeps, with those that are still Starting, those that
	// have been at it for so long that they are Overdue, and those that have Failed to start.
	Replicas int `json:"replicas"`
	Starting int `json:"starting,omitempty"`
	Overdue  int `json:"overdue,omitempty"`
	Failed   int `json:"failed,omitempty"`
	// Restarting means that one of those that have Failed used to serve, and that its next process is about to start.
	Restarting bool `json:"restarting,omitempty"`
	// Room is how many more fit on its host now.
	Room int `json:"room"`
	// Capable means that one would fit if it had the host's GPUs to itself.
	Capable bool `json:"capable"`
	// Untried asks for a replica even without work, to see whether a new revision loads.
	Untried bool `json:"untried,omitempty"`
}

// Scales reports whether the process is an agent that would start replicas of the model.
func (r Report) Scales(model string) bool {
	_, offered := r.Scaling.Offers[model]
	return offered && !r.Draining
}

// StartedBy reports whether the process is a child of the other.
func (r Report) StartedBy(agent Report) bool { return r.Host == agent.Host && r.Parent == agent.PID }
