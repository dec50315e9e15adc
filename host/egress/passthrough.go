package egress

import (
	"bufio"
	"io"
	"net"

	"github.com/waxvm/waxvm/host/internal/splice"
)

// passThrough connects the guest to the server without reading their bytes.
func (l *link) passThrough() {
	server, err := l.dial(l.Policy().ConnectTo[l.target()])
	if err != nil {
		splice.Reset(l.Stream)
		l.auditRefusal(explain("can't connect", err))
		return
	}
	e := &auditEntry{subject: "tcp://" + l.target()}
	l.join(l.Stream, server, e)
	l.Audit(e.String())
}

// join copies in both directions until both have ended, and then closes both connections. If either was reset, it
// records that in e.
func (l *link) join(guest, server io.ReadWriteCloser, e *auditEntry) {
	switch broken := splice.Join(guest, server, &e.sent, &e.received); {
	case broken == nil:
		e.problem = ""
	case l.ctx.Err() != nil:
		e.problem = "aborted: the host ended the connection"
	case broken == server:
		e.problem = "aborted: the server reset the connection"
	default:
		e.problem = "aborted: the guest reset the connection"
	}
}

// withBuffered returns a connection that reads the bytes left in reader's buffer, and then reads from conn.
func withBuffered(conn net.Conn, reader *bufio.Reader) net.Conn {
	return &bufferedConn{conn, io.MultiReader(io.LimitReader(reader, int64(reader.Buffered())), conn)}
}

type bufferedConn struct {
	net.Conn
	reader io.Reader
}

func (r *bufferedConn) Read(p []byte) (int, error) { return r.reader.Read(p) }
func (r *bufferedConn) CloseWrite() error          { return splice.CloseWrite(r.Conn) }
func (r *bufferedConn) NetConn() net.Conn          { return r.Conn }
