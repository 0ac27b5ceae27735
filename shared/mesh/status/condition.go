package status

// Condition says in a word how a model or a version is doing. The monitor decides it, and every view shows that.
type Condition string

// The conditions. Their names are public.
const (
	// ConditionUnknown stands for all others while the broker passes no reports on.
	ConditionUnknown Condition = "unknown"

	// In these, nothing takes the calls.
	ConditionUnloaded   Condition = "unloaded"
	ConditionLoadFailed Condition = "load_failed"
	ConditionNoReplica  Condition = "no_replica"
	// ConditionCannotRun is that of an ensemble with a step in one of these four conditions.
	ConditionCannotRun Condition = "cannot_run"

	// In these, calls wait for a replica that is on its way, or would be.
	ConditionLoading      Condition = "loading"
	ConditionAwaitsGPU    Condition = "awaits_gpu"
	ConditionScaledToZero Condition = "scaled_to_zero"

	// ConditionFailing leaves out the requests that were their callers' mistakes.
	ConditionFailing Condition = "failing"
	// ConditionHeldUp is that of an ensemble with a saturated step.
	ConditionHeldUp    Condition = "held_up"
	ConditionSaturated Condition = "saturated"
	ConditionServing   Condition = "serving"
	ConditionIdle      Condition = "idle"
)
