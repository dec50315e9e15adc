package stream

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/mikelolasagasti/xz"
)

// maxWindow bounds the memory that a blob's header can claim. It is also the zstd command's limit.
const maxWindow = 128 << 20

// ErrTruncated means that the input ended early.
var ErrTruncated = fmt.Errorf("it is truncated; copy or make it again: %w", io.ErrUnexpectedEOF)

// Decompress returns the content of blob, which is plain, gzip, zstd or xz. The content ends only
// once all of blob has been read. Goroutines read ahead until blob or ctx ends, and then close blob.
func Decompress(ctx context.Context, blob io.ReadCloser) (io.Reader, error) {
	source := &errorRecorder{Reader: readAhead(ctx, blob)}
	raw := bufio.NewReaderSize(source, 64<<10)
	head, _ := raw.Peek(512) // the next read returns any error again
	d := &decoder{source: source}
	var err error
	switch {
	case len(head) == 512 && bytes.HasPrefix(head[257:], []byte("ustar")):
		return raw, nil // a plain tar, even if its first name starts like a compressed stream
	case bytes.HasPrefix(head, []byte("\x1f\x8b")):
		d.format = "gzip"
		d.content, err = gzip.NewReader(raw)
	case bytes.HasPrefix(head, []byte("\x28\xb5\x2f\xfd")), bytes.HasPrefix(head, []byte("\x50\x2a\x4d\x18")):
		d.format = "zstd" // with a concurrency of 1 it holds nothing that needs closing
		d.content, err = zstd.NewReader(raw, zstd.WithDecoderConcurrency(1), zstd.WithDecoderLowmem(false), zstd.WithDecoderMaxWindow(maxWindow))
	case bytes.HasPrefix(head, []byte("\xfd7zXZ\x00")):
		d.format = "xz"
		d.content, err = xz.NewReader(raw, maxWindow)
	default:
		return raw, nil
	}
	if err != nil {
		return nil, d.explain(err)
	}
	return readAhead(ctx, io.NopCloser(d)), nil
}

// An errorRecorder remembers its reader's last error, which a decompressor might hide.
type errorRecorder struct {
	io.Reader
	err error
}

func (w *errorRecorder) Read(p []byte) (n int, err error) {
	n, w.err = w.Reader.Read(p)
	return n, w.err
}

type decoder struct {
	format  string
	source  *errorRecorder
	content io.Reader
}

func (d *decoder) Read(p []byte) (int, error) {
	n, err := d.content.Read(p)
	if errors.Is(err, io.EOF) {
		if _, err := io.Copy(io.Discard, d.source); err != nil {
			return n, err
		}
		return n, io.EOF
	}
	return n, d.explain(err)
}

func (d *decoder) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case d.source.err != nil && !errors.Is(d.source.err, io.EOF):
		return d.source.err
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, xz.ErrBuf):
		return ErrTruncated
	case errors.Is(err, zstd.ErrWindowSizeExceeded), errors.Is(err, zstd.ErrDecoderSizeExceeded), errors.Is(err, xz.ErrMemlimit):
		return fmt.Errorf("its %s window is larger than the limit of 128 MiB; compress it again with a smaller one", d.format)
	default:
		return fmt.Errorf("its %s data is corrupt; copy or make it again: %w", d.format, err)
	}
}
