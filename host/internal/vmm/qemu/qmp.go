//go:build linux

package qemu

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/host/internal/printable"
	"github.com/waxvm/waxvm/host/internal/socket"
)

// maxReplies is the most bytes that are read from one connection.
const maxReplies = 16 << 20

// A qmp is a connection to QEMU's control socket. It runs one command at a time.
type qmp struct {
	ctx     context.Context
	conn    *net.UnixConn
	replies *json.Decoder
	version string
	events  []event // received, but not yet examined by await
	close   func()
}

type event struct {
	Event string
	Data  struct{ Device, Status string }
}

type reply struct {
	event
	QMP   *struct{ Version version }
	ID    string
	Error *qmpError
}

type version struct {
	QEMU struct{ Major, Minor, Micro int }
}

// A qmpError is QEMU's reply to a command that failed.
type qmpError struct{ Class, Desc string }

func (r *qmpError) Error() string { return fmt.Sprintf("%.1000s", printable.Line(r.Desc)) }

// dialQMP returns a connection that lasts until ctx ends or it is closed.
func dialQMP(ctx context.Context, path string) (*qmp, error) {
	conn, err := socket.Dial(ctx, path)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { conn.Close() })
	q := &qmp{ctx: ctx, conn: conn.(*net.UnixConn), replies: json.NewDecoder(io.LimitReader(conn, maxReplies))}
	q.close = func() {
		stop()
		conn.Close()
	}
	for err == nil && q.version == "" { // replies meant for an earlier host may precede the greeting
		_, err = q.read()
	}
	if err == nil {
		err = q.do("qmp_capabilities", `{}`)
	}
	if err != nil {
		q.close()
		return nil, err
	}
	return q, nil
}

func (q *qmp) read() (r reply, _ error) {
	err := q.replies.Decode(&r)
	if q.ctx.Err() != nil {
		return r, context.Cause(q.ctx)
	}
	if err != nil {
		return r, fmt.Errorf("no answer from QEMU: %w", err)
	}
	if r.QMP != nil {
		v := r.QMP.Version.QEMU
		q.version = fmt.Sprintf("%d.%d.%d", v.Major, v.Minor, v.Micro)
	}
	if r.Event != "" {
		q.events = append(q.events, r.event)
	}
	return r, nil
}

// do runs a command, whose arguments are JSON.
func (q *qmp) do(command, arguments string) error {
	return q.execute(command, arguments, nil)
}

// passStream sends QEMU a descriptor, which the next migration refers to as "fd:stream".
func (q *qmp) passStream(file *os.File) error {
	return q.execute("getfd", `{"fdname":"stream"}`, unix.UnixRights(int(file.Fd())))
}

func (q *qmp) execute(command, arguments string, rights []byte) error {
	id := rand.Text()
	request := fmt.Appendf(nil, `{"execute":%q,"arguments":%s,"id":%q}`, command, arguments, id)
	_, _, _ = q.conn.WriteMsgUnix(request, rights, nil) // the read below reports a broken connection
	for {
		switch r, err := q.read(); {
		case err != nil:
			return err
		case r.ID != id: // an event, or a reply to an earlier host
		case r.Error != nil:
			return fmt.Errorf("QEMU refused %s: %w", command, r.Error)
		default:
			return nil
		}
	}
}

// await returns the next event for which wanted is true, and discards the events before it.
func (q *qmp) await(wanted func(event) bool) (event, error) {
	for {
		for len(q.events) > 0 {
			e := q.events[0]
			q.events = q.events[1:]
			if wanted(e) {
				return e, nil
			}
		}
		if _, err := q.read(); err != nil {
			return event{}, err
		}
	}
}
