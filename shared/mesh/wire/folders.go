package wire

import "github.com/nats-io/nats.go/jetstream"

// FailedPushesKey is where FoldersBucket lists the models whose latest push failed. It cannot be a model's name.
const FailedPushesKey = "pushes/failed"

// FoldersBucket holds, under each model's name, what `up` last pushed for it.
func FoldersBucket() jetstream.KeyValueConfig {
	return jetstream.KeyValueConfig{Bucket: "jetinfer-folders", Storage: jetstream.FileStorage}
}
