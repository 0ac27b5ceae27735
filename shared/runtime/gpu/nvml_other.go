//go:build !linux || !cgo

package gpu

import "errors"

func driverDevices() ([]device, error) {
	return nil, errors.New("GPUs need Linux, and a jetinfer that was built with cgo")
}
