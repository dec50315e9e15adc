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
func remoteCalls(ctx context.Context, b *bench) (err error) {
	dir := filepath.Join(b.scratch, "shared")
	url, stop, err := b.listen(dir, "https")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, stop()) }()
	operator, err := host.Connect(filepath.Join(dir, "waxvm.sock"))
	if err != nil {
		return err
	}
	defer operator.Close()
	key, keyErr := operator.CreateKey(ctx, host.Key{Project: "default"})
	ca, caErr := os.ReadFile(filepath.Join(dir, "tls/ca.pem"))
	client, err := host.ConnectRemote(ctx, host.Remote{URL: url, Key: key, CA: ca})
	if err := errors.Join(keyErr, caErr, err); err != nil {
		return err
	}
	defer client.Close()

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
