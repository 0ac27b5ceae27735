package call

// HeaderUnderway is the key in a request's Headers that marks a step of a live run which began before a model was unloaded.
// That model still takes it. See registry.Retention.Begin.
const HeaderUnderway = "Jetinfer-Underway"
