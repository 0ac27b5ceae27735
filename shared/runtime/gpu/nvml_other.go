//go:build !linux || !cgo

package gpu

import "errors"

var errNoSupport = errors.New("GPUs need Linux, and a jetinfer that was built with cgo")

func driverDevices() ([]device, error) { return nil, errNoSupport }

// DriverVersion is empty, since there is no driver.
func DriverVersion() string { return "" }

func startCUDA() (CUDAVersion, error) { return 0, errNoSupport }
