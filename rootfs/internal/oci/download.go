package oci

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"time"
)

const maxAttempts = 4

// A download reads a blob of known size, and requests it again if the connection breaks or stalls.
// Requests that fail outright are retried by the registry client.
type download struct {
	ctx          context.Context
	request      func(context.Context) (io.ReadCloser, error)
	size, offset int64
	attempts     int

	body     io.ReadCloser // nil between attempts
	skip     int64         // how many bytes of body to skip, since earlier attempts delivered them
	cancel   context.CancelFunc
	watchdog *time.Timer
}

func startDownload(ctx context.Context, size int64, request func(context.Context) (io.ReadCloser, error)) (io.ReadCloser, error) {
	d := &download{ctx: ctx, size: size, request: request}
	return d, d.connect()
}

func (d *download) connect() error {
	ctx, cancel := context.WithCancelCause(d.ctx)
	d.cancel = func() { cancel(nil) }
	d.watchdog = time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer d.watchdog.Stop()
	d.attempts++
	body, err := d.request(ctx)
	if err != nil {
		err = cmp.Or(context.Cause(ctx), err)
		d.cancel()
		return err
	}
	d.body = body
	d.skip = d.offset
	return nil
}

func (d *download) Read(p []byte) (int, error) {
	for d.offset < d.size {
		if d.body == nil {
			if err := d.reconnect(); err != nil {
				return 0, err
			}
		}
		d.watchdog.Reset(stallTimeout)
		n, err := d.body.Read(p)
		d.watchdog.Stop()
		repeated := min(int64(n), d.skip)
		d.skip -= repeated
		n = copy(p, p[repeated:n])
		d.offset += int64(n)
		if err != nil && d.offset < d.size {
			d.Close()
			if d.attempts == maxAttempts {
				return n, fmt.Errorf("its download failed %d times, the last time after %d of %d bytes: %v", d.attempts, d.offset, d.size, err) //nolint:errorlint // the error must not match io.EOF
			}
		}
		if n > 0 || len(p) == 0 {
			return n, nil
		}
	}
	return 0, io.EOF
}

func (d *download) reconnect() error {
	select {
	case <-time.After(time.Duration(d.attempts-1) * time.Second):
		return d.connect()
	case <-d.ctx.Done():
		return d.ctx.Err()
	}
}

func (d *download) Close() error {
	defer d.cancel()
	body := d.body
	d.body = nil
	if body == nil {
		return nil
	}
	return body.Close()
}
