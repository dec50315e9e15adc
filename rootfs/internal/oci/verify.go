package oci

import (
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/waxvm/waxvm/rootfs/internal/stream"
)

const unknownSize = -1

// A verifier reads a stream, and returns an error at its end unless the stream had the expected digest and size.
type verifier struct {
	io.ReadCloser
	what       string // the digest's name in errors
	want       v1.Hash
	hash       hash.Hash
	size, read int64
}

func verify(r io.ReadCloser, what string, want v1.Hash, size int64) (io.ReadCloser, error) {
	hash, err := v1.Hasher(want.Algorithm)
	if err != nil {
		r.Close()
		return nil, fmt.Errorf("its %s: %w", what, err)
	}
	return &verifier{ReadCloser: r, what: what, want: want, hash: hash, size: size}, nil
}

func (v *verifier) Read(p []byte) (int, error) {
	n, err := v.ReadCloser.Read(p)
	v.hash.Write(p[:n])
	v.read += int64(n)
	switch {
	case v.size != unknownSize && v.read > v.size:
		return 0, fmt.Errorf("it is longer than the %d bytes that its manifest gives; copy or make it again", v.size)
	case !errors.Is(err, io.EOF):
		return n, err
	case v.read < v.size:
		return n, stream.ErrTruncated
	}
	if got := fmt.Sprintf("%s:%x", v.want.Algorithm, v.hash.Sum(nil)); got != v.want.String() {
		return n, fmt.Errorf("its %s is %s, not %s; copy or make it again", v.what, got, v.want)
	}
	return n, io.EOF
}
