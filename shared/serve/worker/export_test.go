package worker

// Listed counts the subqueues that the worker has heard of.
func (w *Worker) Listed() int { return len(w.roster.Listing().Members) }
