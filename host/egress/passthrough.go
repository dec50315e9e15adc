package egress

import (
	"bufio"
	"io"
	"net"

	"github.com/waxvm/waxvm/host/internal/splice"
)

// passThrough serves a link whose bytes are not to be read.
func (l *link) passThrough() {
	server, err := l.dial(l.Policy().ConnectTo[l.target()])
	if err != nil {
		splice.Reset(l.Stream)
		l.auditRefusal(explain("can't connect", err))
		return
	}
	e := &entry{subject: "tcp://" + l.target()}
	l.join(l.Stream, server, e)
	l.Audit(e.String())
}

// join copies both ways until both have ended, closes the two, and notes in the entry if either broke.
func (l *link) join(guest, server io.ReadWriteCloser, e *entry) {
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

// resume returns conn with the bytes put back that reader took from it and has not given out.
func resume(conn net.Conn, reader *bufio.Reader) net.Conn {
	return &resumed{conn, io.MultiReader(io.LimitReader(reader, int64(reader.Buffered())), conn)}
}

type resumed struct {
	net.Conn
	reader io.Reader
}

func (r *resumed) Read(p []byte) (int, error) { return r.reader.Read(p) }
func (r *resumed) CloseWrite() error          { return splice.CloseWrite(r.Conn) }
func (r *resumed) NetConn() net.Conn          { return r.Conn }
