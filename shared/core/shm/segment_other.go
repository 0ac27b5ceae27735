//go:build !linux

package shm

import "errors"

func newSegment(string, int) (*segment, error) { return nil, errors.ErrUnsupported }

func openSegment(int, int, string, int) (*segment, error) { return nil, errors.ErrUnsupported }

func mapSegment(int, int) (*segment, error) { return nil, errors.ErrUnsupported }

func unmap([]byte) {}

func (*segment) discard(int, int) {}
