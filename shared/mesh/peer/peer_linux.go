package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// socket is what the kernel knows of one end of a connection.
type socket struct {
	uid int
	// inode is 0 once no process has the socket open, as in TIME_WAIT. The kernel then reports root as its user.
	inode uint64
}

func socketUser(local, remote netip.AddrPort) (int, error) {
	found, err := lookUpSocket(local, remote)
	if err != nil { // Some kernels and sandboxes have no sock_diag. The list is slower, but all of them have it.
		found, err = listSocket(local, remote)
	}
	if err != nil {
		return 0, err
	}
	if found.inode == 0 {
		return 0, errNoSocket
	}
	return found.uid, checkMapped(found.uid, os.ReadFile)
}

// checkMapped refuses the one id that the kernel reports for all users outside this process's user namespace.
func checkMapped(uid int, read func(path string) ([]byte, error)) error {
	overflow := "65534"
	if text, err := read("/proc/sys/kernel/overflowuid"); err == nil {
		overflow = strings.TrimSpace(string(text))
	}
	if strconv.Itoa(uid) != overflow {
		return nil
	}
	mapping, err := read("/proc/self/uid_map")
	if err != nil || !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"}) {
		return fmt.Errorf("user %d may stand for anyone outside this user namespace", uid)
	}
	return nil
}

// These are inet_diag_sockid, inet_diag_req_v2 and inet_diag_msg of sock_diag(7), the last two with their netlink header.
type (
	diagID struct {
		LocalPort, RemotePort [2]byte
		Local, Remote         [16]byte
		Interface             uint32
		Cookie                uint64
	}
	diagRequest struct {
		Header                          unix.NlMsghdr
		Family, Protocol, Extensions, _ uint8
		States                          uint32
		ID                              diagID
	}
	diagReply struct {
		Header                                  unix.NlMsghdr
		Family, State, Timer, Retransmissions   uint8
		ID                                      diagID
		Expires, Unread, Unsent, UserID, Number uint32
	}
)

// lookUpSocket asks the kernel for one socket. A question about IPv4 also finds IPv6 sockets with mapped addresses.
func lookUpSocket(local, remote netip.AddrPort) (socket, error) {
	request := diagRequest{Family: unix.AF_INET6, Protocol: unix.IPPROTO_TCP, States: math.MaxUint32, ID: diagID{Cookie: math.MaxUint64}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	if local.Addr().Is4() {
		request.Family = unix.AF_INET
	}
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], local.Port())
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], remote.Port())
	copy(request.ID.Local[:], local.Addr().AsSlice())
	copy(request.ID.Remote[:], remote.Addr().AsSlice())
	question, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return socket{}, err
	}
	answer, err := askKernel(question)
	if err != nil {
		return socket{}, err
	}
	var reply diagReply
	_, err = binary.Decode(answer, binary.NativeEndian, &reply)
	// Where no connection matches, the kernel may answer with a listener on that port, which has no remote port.
	if err != nil || reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY || reply.ID.RemotePort != request.ID.RemotePort {
		return socket{}, errNoSocket
	}
	return socket{uid: int(reply.UserID), inode: uint64(reply.Number)}, nil
}

// askKernel never waits, since the kernel has queued its answer by the time that the question is sent.
func askKernel(question []byte) ([]byte, error) {
	link, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(link)
	if err := unix.Sendto(link, question, 0, &unix.SockaddrNetlink{Family: unix.AF_NETLINK}); err != nil {
		return nil, err
	}
	answer := make([]byte, 1024)
	size, sender, err := unix.Recvfrom(link, answer, 0)
	if err != nil {
		return nil, err
	}
	if from, ok := sender.(*unix.SockaddrNetlink); !ok || from.Pid != 0 {
		return nil, errors.New("the answer is not the kernel's")
	}
	return answer[:size], nil
}

// listSocket goes through /proc/net/tcp and /proc/net/tcp6. A host without IPv6 lacks the second.
func listSocket(local, remote netip.AddrPort) (socket, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return socket{}, err
	}
	is := func(want netip.AddrPort, ip net.IP, port uint64) bool {
		return port == uint64(want.Port()) && ip.Equal(want.Addr().AsSlice())
	}
	failure := errNoSocket
	for _, list := range []func() (procfs.NetTCP, error){proc.NetTCP, proc.NetTCP6} { //nolint:staticcheck // Its successor is sock_diag.
		rows, err := list()
		failure = errors.Join(failure, err)
		for _, row := range rows {
			if is(local, row.LocalAddr, row.LocalPort) && is(remote, row.RemAddr, row.RemPort) {
				return socket{uid: int(row.UID), inode: row.Inode}, nil
			}
		}
	}
	return socket{}, failure
}
