package natsserver

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestOnlyTheStoreCanCauseARestart(t *testing.T) {
	const store = "Filestore [s] Critical write error: %v"
	full := &fs.PathError{Op: "write", Path: "1.blk", Err: syscall.ENOSPC}
	require.True(t, reportsFullDisk(store, []any{full}))
	require.True(t, reportsFullDisk(store, []any{fmt.Errorf("creating a block: %s", syscall.EDQUOT.Error())}))
	require.False(t, reportsFullDisk(store, []any{errors.New("corrupt")}))
	require.False(t, reportsFullDisk(`127.0.0.1:1 - cid:5 - "`+store+`" - parser error`, []any{full}))
}
