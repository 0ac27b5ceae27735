// Package gpu shares a host's GPUs between the models of all its jetinfer processes.
// It reads the devices with NVML, and keeps reservations as locked files in one folder.
package gpu

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/jetinfer/jetinfer/shared/core/spec"
)

const (
	// LocksVariable names the folder of the reservations.
	LocksVariable = "JETINFER_GPU_LOCKS"
	// defaultLocks ignores TMPDIR, since all users of a host must agree on it.
	defaultLocks = "/tmp/jetinfer-gpus"
)

// Device is the state of one GPU at one moment. A reading that the driver does not give is nil.
type Device struct {
	UUID, Name, Host string
	Capability       Capability
	// MemoryTotal and MemoryUsed are in bytes. The latter counts every process, also those that are not jetinfer's.
	MemoryTotal int64
	MemoryUsed  *int64
	// Utilization is from 0 to 1, Power in watts and Temperature in degrees Celsius.
	Utilization, Power, Temperature *float64
	Holders                         []Holder
}

// Holder is a reservation that has been granted.
type Holder struct {
	Request
	// Reserved is how many bytes it keeps from others.
	Reserved int64
}

// device is one GPU as the driver offers it.
type device struct {
	uuid, name string
	total      int64
	capability Capability
	// unusable is why models cannot be placed on it, or nil.
	unusable error
	sensors  sensors
}

// sensors read one device.
type sensors interface {
	// used is the memory in use, whoever uses it.
	used() (int64, error)
	// processes gives each process's memory by PID, or nothing if the driver does not tell.
	processes() map[int]int64
	// activity fills in the readings that the device gives.
	activity(into *Device)
}

// Host is the GPUs that this process may use. It is safe for concurrent use, and needs no closing.
type Host struct {
	name    string
	devices []device
	problem error
	ledger  ledger
}

// Open finds the devices that CUDA_VISIBLE_DEVICES allows. Without a driver there are none, and Problem says so.
func Open() *Host {
	h := &Host{ledger: ledger{dir: cmp.Or(os.Getenv(LocksVariable), defaultLocks)}}
	h.name, _ = os.Hostname()
	all, err := driverDevices()
	if err == nil && len(all) == 0 {
		err = errors.New("the NVIDIA driver reports no GPU")
	}
	if list, set := os.LookupEnv(visibleVariable); set && err == nil {
		all, err = visible(all, list)
	}
	for _, d := range all {
		if d.unusable == nil {
			h.devices = append(h.devices, d)
		}
		err = errors.Join(err, d.unusable)
	}
	h.problem = err
	return h
}

// Problem says why there is no device, or why some were left out. It is nil if all is well.
func (h *Host) Problem() error { return h.problem }

// Count is the number of devices.
func (h *Host) Count() int { return len(h.devices) }

// CheckLocks reports whether this process can make reservations.
func (h *Host) CheckLocks() error { return h.ledger.check() }

// Where returns the host with only the devices that suit. Its Problem also says why the others do not. suits gets no readings.
func (h *Host) Where(suits func(Device) error) *Host {
	part := &Host{name: h.name, problem: h.problem, ledger: h.ledger}
	for _, d := range h.devices {
		if err := suits(h.describe(d)); err != nil {
			part.problem = errors.Join(part.problem, fmt.Errorf("%s (%s) is left out, since %w", d.uuid, d.name, err))
		} else {
			part.devices = append(part.devices, d)
		}
	}
	return part
}

// OwnMemory is what this very process has of the devices' memory, or 0 if the driver does not tell.
func (h *Host) OwnMemory() (bytes int64) {
	for _, d := range h.devices {
		bytes += d.sensors.processes()[os.Getpid()]
	}
	return bytes
}

func (h *Host) describe(d device) Device {
	return Device{UUID: d.uuid, Name: d.name, Host: h.name, Capability: d.capability, MemoryTotal: d.total}
}

// Devices reads every device, with the reservations of the whole host.
func (h *Host) Devices() []Device {
	if len(h.devices) == 0 {
		return nil
	}
	entries, _ := h.ledger.read()
	gpus := make([]Device, len(h.devices))
	for i, d := range h.devices {
		gpus[i] = h.describe(d)
		if used, err := d.sensors.used(); err == nil {
			gpus[i].MemoryUsed = &used
		}
		d.sensors.activity(&gpus[i])
		for _, e := range entries {
			if e.on(d.uuid).Holds == d.uuid {
				gpus[i].Holders = append(gpus[i].Holders, Holder{Request: e.Request, Reserved: reserved(e.Need, d.total)})
			}
		}
	}
	return gpus
}

// CouldFit returns nil if enough devices are large enough for need when they are empty. It does not look at need.Optional.
func (h *Host) CouldFit(need spec.GPU) error {
	large := slices.DeleteFunc(slices.Clone(h.devices), func(d device) bool { return d.total < need.Memory })
	if len(large) >= need.Devices() {
		return nil
	}
	if len(h.devices) == 0 {
		return fmt.Errorf("needs %s, but %s has none to use: %w", describeNeed(need), h.name, h.problem)
	}
	entries, _ := h.ledger.read()
	return errors.Join(shortage(need, h.survey(entries)), h.problem)
}

// Room says how many more replicas with this need would fit now, without any model giving up its device.
func (h *Host) Room(need spec.GPU) int {
	if len(h.devices) == 0 {
		return 0
	}
	entries, err := h.ledger.read()
	if err != nil {
		return 0
	}
	var rooms []int
	for _, b := range h.survey(entries) {
		rooms = append(rooms, b.room(need))
	}
	return countSets(rooms, need.Devices())
}

// survey joins the entries with what each device has in use now. A device that does not answer counts as full.
func (h *Host) survey(entries []entry) []board {
	boards := make([]board, len(h.devices))
	for i, d := range h.devices {
		b := board{uuid: d.uuid, name: d.name, total: d.total}
		b.enter(entries)
		b.used, b.fault = d.sensors.used()
		if b.fault != nil {
			b.used, b.outside = d.total, d.total
		} else {
			b.outside = b.estimateOutside(ownedBytes(b.holders, d.sensors))
		}
		boards[i] = b
	}
	return boards
}
