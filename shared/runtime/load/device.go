package load

import "github.com/jetinfer/jetinfer/shared/runtime/child"

// Device is where a version's instances compute. The zero value is the CPU. Its Memory is for all instances together.
type Device = child.Device
