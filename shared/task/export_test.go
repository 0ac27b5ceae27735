package task

import "time"

// SetOrphanAge must be called before the store is used.
func (s *Store) SetOrphanAge(age time.Duration) { s.orphanAge = age }

// MaxExamined is how many tasks one page may look at.
const MaxExamined = maxExamined
