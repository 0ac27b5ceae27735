package wire

// Subjects on which jetinfer's own brokers tell of their storage, which NATS does not do for ordinary clients.
const (
	// StorageSubject carries a StorageReport of each broker, every second.
	StorageSubject = internalPrefix + "storage"
	// StorageCallSubject asks every broker for its report at once.
	StorageCallSubject = internalPrefix + "storagecall"
)

// StorageReport travels as JSON.
type StorageReport struct {
	// Broker tells the brokers of a cluster apart, and is empty for a single one.
	Broker string `json:"broker"`
	// Limit is how many bytes its streams can hold, given its configuration and what else is on its disk.
	Limit int64 `json:"limit"`
	// DiskFull means that it cannot be relied on to store anything.
	DiskFull bool `json:"disk_full,omitempty"`
}
