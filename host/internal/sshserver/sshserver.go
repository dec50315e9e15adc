// Package sshserver serves a session to an SSH client. Its manual is docs/ssh.md.
//
// Each command, shell or SFTP channel is one call, which runs the guest's [protocol.SSHProgram] (session.go).
// Each forwarded connection is one dial (forward.go). The server never opens a channel to the client, so
// the guest can't reach the client's agent, display or ports.
//
// The server authenticates nobody. It must be given a pipe that only the session's operator holds.
package sshserver

import (
	"context"
	"crypto/ed25519"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"

	"golang.org/x/crypto/ssh"

	"github.com/waxvm/waxvm/host"
)

// DefaultUser is the login name that stands for the session's default user. SSH has no way to give no name.
const DefaultUser = "waxvm-default"

// version starts with OpenSSH, because only then does ssh say when its stdout has closed.
// Without that, `ssh HOST yes | head -1` would never end.
const version = "SSH-2.0-OpenSSH-compatible_waxvm"

// hostKey is the same everywhere, and is no secret. The protocol demands a key, but nobody can listen in on a pipe.
func hostKey() ssh.Signer {
	signer, _ := ssh.NewSignerFromKey(ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize))) // accepts any Ed25519 key
	return signer
}

// PublicKey returns the server's key, as a known_hosts file has it.
func PublicKey() string {
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(hostKey().PublicKey())))
}

// Options configure [Serve]. Both fields must be set.
type Options struct {
	// Wake wakes the session before each use. The handshake doesn't wait for it, since clients give that little time.
	Wake func(context.Context) error
	// Warn tells the user why a request was refused, where the protocol has no place for a reason.
	Warn func(message string)
}

// A connection is one client's connection to a session.
type connection struct {
	Options
	session *host.Session // as the user that the client has named
}

// Serve serves one client, until it disconnects or ctx ends. It then hangs up on the calls that are still running.
func Serve(ctx context.Context, s *host.Session, conn net.Conn, options Options) error {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	config := &ssh.ServerConfig{NoClientAuth: true, ServerVersion: version}
	config.AddHostKey(hostKey())
	client, channels, requests, err := ssh.NewServerConn(conn, config)
	if err != nil {
		return fmt.Errorf("the SSH handshake failed: %w", err)
	}
	c := &connection{Options: options, session: s}
	if client.User() != DefaultUser {
		c.session = s.As(client.User())
	}

	var handlers sync.WaitGroup
	defer handlers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	handlers.Go(func() { c.refuseGlobalRequests(requests) })
	for offer := range channels {
		switch offer.ChannelType() {
		case "session":
			handlers.Go(func() { c.serveSession(ctx, offer) })
		case "direct-tcpip":
			handlers.Go(func() { c.serveForward(ctx, offer) })
		default:
			_ = offer.Reject(ssh.UnknownChannelType, "waxvm forwards only TCP connections, and no Unix sockets or tunnels")
		}
	}
	return nil
}

// refuseGlobalRequests refuses every request that is about the whole connection. To a keepalive, any answer will do.
func (c *connection) refuseGlobalRequests(requests <-chan *ssh.Request) {
	for request := range requests {
		if request.Type == "tcpip-forward" || request.Type == "streamlocal-forward@openssh.com" {
			c.Warn("remote forwarding (ssh -R) is not supported; let the session reach a server with --allow and --connect-to")
		}
		_ = request.Reply(false, nil) // fails only if the client has gone
	}
}

// Refuse tells a client why it can't be served, and waits for it to disconnect.
// The reason travels in the protocol, because many clients hide or discard a proxy's stderr.
func Refuse(conn net.Conn, reason string) error {
	defer conn.Close()
	const byApplication = 11
	payload := ssh.Marshal(struct {
		Code           uint32 `sshtype:"1"`
		Text, Language string
	}{Code: byApplication, Text: reason})
	// Before the key exchange, a packet is plain text that is padded to a multiple of 8 bytes (RFC 4253, section 6).
	padding := 4 + -(5+len(payload)+4)&7
	packet := binary.BigEndian.AppendUint32([]byte(version+"\r\n"), uint32(1+len(payload)+padding))
	packet = append(append(append(packet, byte(padding)), payload...), make([]byte, padding)...)
	_, writeErr := conn.Write(packet)
	_, readErr := io.Copy(io.Discard, conn)
	return errors.Join(writeErr, readErr)
}
