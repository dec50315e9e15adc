package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"syscall"
)

// A refusal is an error whose text the gateway wrote itself. It is the only kind that a guest or the log may see,
// because any other error could quote a secret.
type refusal struct {
	status     int
	reason     string
	needsNames bool // whether Config.ProxyNames may fix it, if there is a proxy
}

func refuse(status int, format string, args ...any) *refusal {
	return &refusal{status: status, reason: fmt.Sprintf(format, args...)}
}

func (r *refusal) Error() string { return "waxvm gateway: " + r.reason }

// explain returns the refusal in err, or makes one that says what failed and what kind of error it was.
func explain(what string, err error) *refusal {
	if r, ok := errors.AsType[*refusal](err); ok {
		return r
	}
	if bad, ok := errors.AsType[*tls.CertificateVerificationError](err); ok {
		return refuse(http.StatusBadGateway, "%s: bad certificate: %.300s; --upstream-ca adds a CA to trust", what, bad.Err)
	}
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
		return refuse(http.StatusGatewayTimeout, "%s: timed out", what)
	}
	if cause := kindOf(err); cause != "" {
		what += ": " + cause
	}
	return refuse(http.StatusBadGateway, "%s", what)
}

func kindOf(err error) string {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		return errno.Error()
	}
	if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
		return "no such host"
	}
	if op, ok := errors.AsType[*net.OpError](err); ok && op.Op == "remote error" {
		return op.Err.Error() // the name of a TLS alert
	}
	if _, ok := errors.AsType[tls.RecordHeaderError](err); ok {
		return "the peer does not speak TLS"
	}
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return "the connection was closed"
	case errors.Is(err, context.Canceled):
		return "canceled"
	}
	return ""
}
