//go:build linux

package setup

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"strings"
	"time"
)

// stallTimeout is how long a source may send nothing before the download is abandoned.
const stallTimeout = time.Minute

const maxRedirects = 10

// Name returns the source for use in messages. It omits a URL's password and query, either of which may be a secret.
func (t Tarball) Name() string {
	if !t.isURL() {
		return t.Source
	}
	u, err := url.Parse(t.Source)
	if err != nil {
		return "the URL"
	}
	return u.Scheme + "://" + u.Host + u.EscapedPath()
}

func (t Tarball) isURL() bool { return strings.Contains(t.Source, "://") }

func (t Tarball) open(ctx context.Context) (io.ReadCloser, error) {
	s := &stream{progress: t.Progress}
	s.ctx, s.cancel = context.WithCancelCause(ctx)
	s.watchdog = time.AfterFunc(stallTimeout, func() { s.cancel(errors.New("nothing has arrived for a minute")) })
	var err error
	if t.isURL() {
		s.body, s.total, err = t.request(s.ctx)
	} else {
		s.body, s.total, err = openFile(s.ctx, t.Source)
	}
	if err == nil && s.total > maxBytes {
		err = errTooLarge
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func openFile(ctx context.Context, path string) (io.ReadCloser, int64, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, 0, errors.Unwrap(err)
	}
	if info.IsDir() {
		return nil, 0, errors.New("it is a directory; name a tarball, or use a directory of assets through WAXVM_ASSETS")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, 0, errors.Unwrap(err)
	}
	context.AfterFunc(ctx, func() { file.Close() }) // closing the file ends a blocked read from a pipe
	return file, info.Size(), nil
}

func (t Tarball) request(ctx context.Context) (io.ReadCloser, int64, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, t.Source, nil)
	if err != nil {
		return nil, 0, withoutURL(err)
	}
	if err := t.checkURL(request, nil); err != nil {
		return nil, 0, err
	}
	request.Header.Set("Accept-Encoding", "identity") // otherwise net/http unzips a .gz that a server labels as gzip-encoded
	response, err := (&http.Client{CheckRedirect: t.checkURL}).Do(request)
	if err != nil {
		return nil, 0, withoutURL(err)
	}
	if response.StatusCode != http.StatusOK {
		response.Body.Close()
		return nil, 0, fmt.Errorf("the server answered %d %s", response.StatusCode, http.StatusText(response.StatusCode))
	}
	return response.Body, max(response.ContentLength, 0), nil
}

// checkURL checks the first request and each redirect. A download from another machine must be protected
// by TLS or by a checksum, because one of the assets is a program that the host runs.
func (t Tarball) checkURL(request *http.Request, earlier []*http.Request) error {
	u := request.URL
	address, _ := netip.ParseAddr(u.Hostname())
	switch {
	case len(earlier) > maxRedirects:
		return fmt.Errorf("it redirects more than %d times", maxRedirects)
	case u.Scheme != "https" && u.Scheme != "http":
		return fmt.Errorf("the scheme is %s; give a path, or an https or http URL", u.Scheme)
	case u.Scheme == "http" && t.SHA256 == "" && u.Hostname() != "localhost" && !address.IsLoopback():
		return fmt.Errorf("anyone on the way to %s could change a plain HTTP download; use https, or give --sha256", u.Host)
	}
	return nil
}

func withoutURL(err error) error {
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return failure.Err
	}
	return err
}

// A stream reads a tarball and reports its progress. It fails when its context ends or its source stalls.
type stream struct {
	ctx         context.Context
	cancel      context.CancelCauseFunc
	watchdog    *time.Timer
	body        io.ReadCloser
	done, total int64
	progress    func(done, total int64)
}

func (s *stream) Read(p []byte) (int, error) {
	n, err := s.body.Read(p)
	if s.ctx.Err() != nil {
		return 0, context.Cause(s.ctx)
	}
	s.watchdog.Reset(stallTimeout)
	s.done += int64(n)
	if s.progress != nil {
		s.progress(s.done, s.total)
	}
	return n, err
}

func (s *stream) Close() error {
	s.watchdog.Stop()
	s.cancel(nil)
	if s.body != nil {
		s.body.Close()
	}
	return nil
}
