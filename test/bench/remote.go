package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"

	"github.com/waxvm/waxvm/host"
)

// remoteCalls times `true` in one session of one daemon: with a key over TLS on loopback, and as the operator on the Unix socket.
func remoteCalls(ctx context.Context, b *bench) error {
	return b.withSharedHost(ctx, "https", func(h sharedHost) error { return timeRemoteCalls(ctx, b, h.operator, h.client) })
}

func timeRemoteCalls(ctx context.Context, b *bench, operator, client *host.Host) (err error) {
	local, err := operator.Create(ctx, "s", host.Spec{IdleTimeout: -1})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, operator.Remove(context.WithoutCancel(ctx), local.Name())) }()
	remote, err := client.Session(ctx, local.Name())
	if err != nil {
		return err
	}
	call := func(s *host.Session) side { return timing(func() error { return s.Command(ctx, trueProgram).Run() }) }
	times, err := alternate(b.rounds*callsPerRound, spaced(call(remote), call(local))...)
	if err != nil {
		return err
	}
	b.record("remote_call_ms", times[0], "`true` with a key, over TLS on loopback")
	b.record("remote_call_vs_local", times[0].over(times[1]), "over the same on the daemon's socket; target: at most 1.15")
	return nil
}

// A sharedHost is a daemon that listens on loopback, with the operator's client and a client that has a key.
type sharedHost struct {
	url, key         string
	operator, client *host.Host
}

// withSharedHost runs a daemon for as long as use does. The scheme is http or https.
func (b *bench) withSharedHost(ctx context.Context, scheme string, use func(sharedHost) error) (err error) {
	dir := filepath.Join(b.scratch, "shared-"+scheme)
	url, stop, err := b.listen(dir, scheme)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	operator, err := host.Connect(filepath.Join(dir, "waxvm.sock"))
	if err != nil {
		return err
	}
	defer operator.Close()
	remote := host.Remote{URL: url}
	if remote.Key, err = operator.CreateKey(ctx, host.Key{Project: "default"}); err != nil {
		return err
	}
	if scheme == "https" {
		if remote.CA, err = os.ReadFile(filepath.Join(dir, "tls/ca.pem")); err != nil {
			return err
		}
	}
	client, err := host.ConnectRemote(ctx, remote)
	if err != nil {
		return err
	}
	defer client.Close()
	return use(sharedHost{url, remote.Key, operator, client})
}

// listen runs `waxvm serve --listen` on a free port, until stop is called.
func (b *bench) listen(dir, scheme string) (url string, stop func() error, _ error) {
	daemon := exec.Command("bin/waxvm", "serve", "--listen", scheme+"://127.0.0.1:0")
	daemon.Env = append(os.Environ(), "WAXVM_DIR="+dir, "WAXVM_ASSETS="+b.assets)
	log, err := daemon.StderrPipe()
	if err := errors.Join(err, daemon.Start()); err != nil {
		return "", nil, err
	}
	lines := bufio.NewScanner(log)
	var last string
	for lines.Scan() {
		last = lines.Text()
		if found := regexp.MustCompile(`msg=listening url=(\S+)`).FindStringSubmatch(last); found != nil {
			go func() { _, _ = io.Copy(io.Discard, log) }()
			return found[1], func() error { return errors.Join(daemon.Process.Signal(syscall.SIGTERM), daemon.Wait()) }, nil
		}
	}
	return "", nil, errors.Join(errors.New(last), daemon.Wait())
}
