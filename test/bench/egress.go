package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/fixture"
)

const downloadMiB = 64

// egress compares curl's downloads of one file from one server under two names. The gateway intercepts one name,
// and passes the other through.
func egress(ctx context.Context, b *bench) error {
	const intercepted, unread = "read.example.com", "unread.example.com"
	file := make([]byte, downloadMiB<<20)
	server, certificate := fixture.HTTPS(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		http.ServeContent(w, r, "file", time.Time{}, bytes.NewReader(file))
	}))
	defer server.Close()
	return b.withSession(ctx, func(s *host.Session) error {
		address := server.Listener.Addr().String()
		if err := s.Update(ctx, func(spec *host.Spec) {
			spec.Allow, spec.UpstreamCA = []string{intercepted, "tcp://" + unread + ":443"}, certificate
			spec.ConnectTo = map[string]string{intercepted + ":443": address, unread + ":443": address}
		}); err != nil {
			return err
		}
		if err := s.WriteFile(ctx, "/root/server.pem", certificate, 0o644); err != nil {
			return err
		}
		gateway, raw, err := interleave(b.rounds,
			download(ctx, s, "https://"+intercepted), download(ctx, s, "https://"+unread, "--cacert", "/root/server.pem"))
		if err != nil {
			return err
		}
		b.record("egress_mib_per_s", gateway.rate(downloadMiB), "64 MiB to curl over HTTP/2, intercepted")
		b.record("egress_raw_mib_per_s", raw.rate(downloadMiB), "the same under a tcp:// rule")
		b.record("egress_vs_raw", raw.over(gateway), "higher is better")
		return nil
	})
}

// download times curl from the sending of its request to the last byte.
func download(ctx context.Context, s *host.Session, args ...string) side {
	args = append([]string{"-fsS", "--http2", "-o", "/dev/null", "-w", "%{size_download} %{time_pretransfer} %{time_total}"}, args...)
	return func() (time.Duration, error) {
		output, err := s.Command(ctx, "curl", args...).Output()
		if err != nil {
			return 0, err
		}
		var size, began, ended float64
		if _, err := fmt.Sscan(string(output), &size, &began, &ended); err != nil || size != downloadMiB<<20 {
			return 0, fmt.Errorf("curl reported %q for %d MiB", output, downloadMiB)
		}
		return time.Duration((ended - began) * float64(time.Second)), nil
	}
}
