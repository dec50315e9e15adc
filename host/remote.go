package host

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host/internal/hostconn"
	"github.com/waxvm/waxvm/host/internal/hosturl"
	"github.com/waxvm/waxvm/host/internal/retry"
	"github.com/waxvm/waxvm/proto/errkind"
	"github.com/waxvm/waxvm/proto/protocol"
	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// Remote says how to reach a host over the network. The zero Remote takes everything from the environment.
type Remote struct {
	// URL is https://NAME:PORT, or http://NAME:PORT on loopback. If empty, it is $WAXVM_HOST.
	URL string
	// Key is what `waxvm key create` printed. If empty, it is $WAXVM_KEY.
	Key string
	// CA has the PEM certificates that can vouch for the host. If empty, they are in the file
	// that $WAXVM_CA names, or else they are the system's.
	CA []byte
	// Dial makes each TCP connection, such as through a proxy. Nil means a [net.Dialer].
	Dial func(ctx context.Context, network, address string) (net.Conn, error)
}

// ConnectRemote returns the key's project on a host that `waxvm serve --listen`, or [Host.ServeNetwork], offers.
// It works as a host from [Connect] does, on any operating system. If the link comes back within a minute,
// operations in progress continue.
//
// ConnectRemote checks the link and the key, within ctx. Its error is [ErrUnreachable] if nothing answers,
// [ErrUnauthenticated] for a key that doesn't work, and a [*crypto/tls.CertificateVerificationError] for a bad certificate.
func ConnectRemote(ctx context.Context, remote Remote) (*Host, error) {
	settings, err := remote.complete()
	if err != nil {
		return nil, fail("connect", "", err)
	}
	conn, err := hostconn.NewRemote(ctx, settings)
	if err != nil {
		return nil, fail("connect", "", cmp.Or(ctx.Err(), err))
	}
	checking, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	_, err = retry.Do(checking, pb.NewProjectServiceClient(conn).GetCaller, &pb.GetCallerRequest{})
	if err == nil {
		return hostOn(conn), nil
	}
	conn.Close()
	if _, answered := errkind.Of(err); !answered && ctx.Err() == nil {
		err = fmt.Errorf("%w: what listens at %s does not answer as waxvm does (%.300q); check the URL's scheme and port", ErrUnreachable, settings.URL, err.Error())
	}
	return nil, fail("connect", "", err)
}

// complete fills in the settings from the environment, and checks them.
func (r Remote) complete() (settings hostconn.Remote, err error) {
	settings = hostconn.Remote{Key: strings.TrimSpace(cmp.Or(r.Key, os.Getenv("WAXVM_KEY"))), CA: r.CA, Dial: r.Dial}
	if settings.Dial == nil {
		settings.Dial = new(net.Dialer).DialContext
	}
	url := cmp.Or(r.URL, os.Getenv("WAXVM_HOST"))
	if url == "" {
		return settings, errkind.Invalid.Errorf("no host is named; set WAXVM_HOST to its URL")
	}
	if settings.URL, err = hosturl.Parse(url); err != nil {
		return settings, err
	}
	if settings.Key == "" {
		return settings, errkind.Unauthenticated.Errorf("%s needs a key; set WAXVM_KEY to one from `waxvm key create`", settings.URL)
	}
	if _, err := protocol.HashKey(settings.Key); err != nil {
		return settings, err
	}
	if path := os.Getenv("WAXVM_CA"); len(r.CA) == 0 && path != "" {
		settings.CA, err = readCA(path)
	}
	return settings, err
}

func readCA(path string) ([]byte, error) {
	const maxSize = 1 << 20
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("WAXVM_CA must be the path of a file of PEM certificates: %.300w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, maxSize))
	if err == nil && len(text) == 0 {
		err = errkind.Invalid.Errorf("%s, which WAXVM_CA names, is empty; use a copy of the host's tls/ca.pem", path)
	}
	return text, err
}
