package gateway

import (
	"io"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
)

func TestWritesWaitForASlowReaderButNotForAStalledOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server, client := net.Pipe()
		defer server.Close()
		go func() {
			for range 5 {
				time.Sleep(writeStepTime / 2)
				_, _ = io.CopyN(io.Discard, client, writeStep)
			}
		}()
		written, err := (&pacedConn{Conn: server}).Write(make([]byte, 10*writeStep))
		require.ErrorIs(t, err, os.ErrDeadlineExceeded)
		require.Equal(t, 5*writeStep, written)
	})
}
