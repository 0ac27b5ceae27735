package infer

// Lane is one of a model's two queues.
type Lane string

// The lanes, by their names in metrics.
const (
	// Live holds the requests of callers who wait. It is kept in memory.
	Live Lane = "live"
	// Tasks holds durable tasks. It is kept on disk.
	Tasks Lane = "tasks"
)
