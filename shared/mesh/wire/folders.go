package wire

import "github.com/nats-io/nats.go/jetstream"

// FoldersBucket holds, under each model's name, what `up` last pushed for it.
func FoldersBucket() jetstream.KeyValueConfig {
	return jetstream.KeyValueConfig{Bucket: "jetinfer-folders", Storage: jetstream.FileStorage}
}
