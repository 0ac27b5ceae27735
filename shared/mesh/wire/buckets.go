package wire

import "github.com/nats-io/nats.go/jetstream"

// KeyValueStream is the stream beneath a bucket, as NATS specifies it, for the settings that the mesh's buckets use.
// The client library would add a duplicate window of two minutes, which a server with a lower limit refuses.
func KeyValueStream(bucket jetstream.KeyValueConfig) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "KV_" + bucket.Bucket, Subjects: []string{"$KV." + bucket.Bucket + ".>"},
		Storage: bucket.Storage, Replicas: bucket.Replicas, MaxAge: bucket.TTL, MaxBytes: bucket.MaxBytes,
		MaxMsgsPerSubject: 1, Discard: jetstream.DiscardNew, AllowRollup: true, DenyDelete: true, AllowDirect: true,
	}
}

// ObjectStream is KeyValueStream for an object store.
func ObjectStream(bucket jetstream.ObjectStoreConfig) jetstream.StreamConfig {
	return jetstream.StreamConfig{
		Name: "OBJ_" + bucket.Bucket, Subjects: []string{"$O." + bucket.Bucket + ".C.>", "$O." + bucket.Bucket + ".M.>"},
		Storage: bucket.Storage, Replicas: bucket.Replicas, MaxAge: bucket.TTL, MaxBytes: bucket.MaxBytes,
		Discard: jetstream.DiscardNew, AllowRollup: true, AllowDirect: true,
	}
}
