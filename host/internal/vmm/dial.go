//go:build linux

package vmm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/waxvm/waxvm/host/internal/socket"
)

// Dial connects to a vsock port of the guest. It retries until the guest is listening. It also retries
// while the VM is frozen, since resuming a VM resets its connections.
//
// The retries are on a timer because there is no event to wait for: no VMM reports that the guest has begun to listen.
func (vm *VM) Dial(ctx context.Context, port uint32) (net.Conn, error) {
	began := time.Now()
	for {
		conn, err := vm.dialOnce(ctx, port)
		if err == nil {
			return conn, nil
		}
		// Refusing a connection slows a guest's boot, so the delay grows with the time that the boot has taken.
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), err)
		case <-vm.done:
			return nil, errors.New("the VM has exited")
		case <-time.After(min(time.Millisecond+time.Since(began)/64, 100*time.Millisecond)):
		}
	}
}

func (vm *VM) dialOnce(ctx context.Context, port uint32) (net.Conn, error) {
	if vm.isFrozen() {
		return nil, errors.New("the VM is frozen")
	}
	conn, err := socket.Dial(ctx, vm.Path(SocketName))
	if err != nil {
		return nil, err
	}
	if err := connect(ctx, conn, port); err != nil {
		conn.Close()
		return nil, err
	}
	return conn, nil
}

// connect asks the VMM for a connection to a guest's port, with Firecracker's CONNECT handshake.
func connect(ctx context.Context, conn net.Conn, port uint32) error {
	// A request that comes before the guest's driver is up may never be answered.
	_ = conn.SetDeadline(time.Now().Add(2 * time.Second))
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := fmt.Fprintf(conn, "CONNECT %d\n", port); err != nil {
		return err
	}
	// The guest's data may come right after the reply, so the reply is read one byte at a time.
	reply := make([]byte, 32)
	for n := range reply {
		if _, err := io.ReadFull(conn, reply[n:n+1]); err != nil {
			return err
		}
		if reply[n] == '\n' && bytes.HasPrefix(reply, []byte("OK ")) {
			return conn.SetDeadline(time.Time{})
		}
	}
	return fmt.Errorf("the VMM answered %q", reply)
}
