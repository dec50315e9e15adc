// Package oci finds a container image in a layout, a docker save archive or a
// registry, and gives its configuration and layers, checked against their digests.
package oci

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/rootfs/internal/stream"
)

const (
	maxLayers   = 500
	maxDocument = 8 << 20 // bytes in an index, a manifest or a configuration
)

// An Image is a container image for one platform.
type Image struct {
	ID     string // the digest of its configuration, which covers its layers; always known for a registry's image
	Config imagefile.Config
	Layers []*Layer // the lowest first
}

// A Layer is one set of changes to the tree.
type Layer struct {
	blob
	diffID  v1.Hash
	fetched atomic.Int64
}

// A blob is stored bytes, with their expected digest and size.
type blob struct {
	digest v1.Hash // zero if the source gives none
	size   int64
	fetch  func(context.Context) (io.ReadCloser, error)
}

func (b blob) open(ctx context.Context) (io.ReadCloser, error) {
	r, err := b.fetch(ctx)
	if err != nil || b.digest == (v1.Hash{}) {
		return r, err
	}
	return verify(r, "digest", b.digest, b.size)
}

// decode reads a blob of JSON.
func decode[T any](ctx context.Context, b blob) (document T, err error) {
	r, err := b.open(ctx)
	if err != nil {
		return document, err
	}
	defer r.Close()
	text, err := io.ReadAll(io.LimitReader(r, maxDocument+1))
	if err != nil {
		return document, err
	}
	if len(text) > maxDocument {
		return document, errors.New("it is larger than the limit of 8 MiB")
	}
	err = json.Unmarshal(text, &document)
	return document, err
}

// Digest returns the name by which other tools know the layer.
func (l *Layer) Digest() string {
	if l.digest == (v1.Hash{}) {
		return l.diffID.String()
	}
	return l.digest.String()
}

// Progress returns how many of the layer's stored bytes have been fetched.
func (l *Layer) Progress() (done, total int64) { return l.fetched.Load(), l.size }

// Tar returns the layer's tar. Reading it ends with an error unless it matches both its digest and its diff ID.
// The caller must end ctx when it is done with the tar.
func (l *Layer) Tar(ctx context.Context) (io.Reader, error) {
	stored, err := l.open(ctx)
	if err != nil {
		return nil, err
	}
	content, err := stream.Decompress(ctx, stream.Count(stored, &l.fetched))
	if err != nil || l.diffID == l.digest {
		return content, err
	}
	return verify(io.NopCloser(content), "diff ID", l.diffID, unknownSize)
}

// A configuration holds the fields of an image's configuration that waxvm uses. The other fields are not decoded,
// because builders disagree on their types.
type configuration struct {
	v1.Platform
	Config struct {
		Env              []string
		User, WorkingDir string
		Entrypoint, Cmd  words
	}
	RootFS struct {
		DiffIDs []v1.Hash `json:"diff_ids"`
	}
}

// words are a program's arguments. Docker also accepts a single one as a string, and some builders write that.
type words []string

func (w *words) UnmarshalJSON(text []byte) error {
	if !bytes.HasPrefix(text, []byte(`"`)) {
		return json.Unmarshal(text, (*[]string)(w))
	}
	*w = words{""}
	return json.Unmarshal(text, &(*w)[0])
}

func assemble(ctx context.Context, config blob, layers []blob, want v1.Platform) (*Image, error) {
	if len(layers) > maxLayers {
		return nil, fmt.Errorf("it has %d layers, more than the limit of %d", len(layers), maxLayers)
	}
	c, err := decode[configuration](ctx, config)
	if err != nil {
		return nil, fmt.Errorf("its configuration: %w", err)
	}
	if !isCompatible(c.Platform, want) {
		return nil, wrongPlatform(want, c.String())
	}
	if len(c.RootFS.DiffIDs) != len(layers) {
		return nil, fmt.Errorf("it is not a valid container image: it has %d layers and %d diff IDs", len(layers), len(c.RootFS.DiffIDs))
	}
	image := &Image{ID: config.digest.String(), Config: imagefile.Config{
		Architecture: want.Architecture, Env: c.Config.Env, User: c.Config.User, WorkingDir: c.Config.WorkingDir,
		Entrypoint: c.Config.Entrypoint, Cmd: c.Config.Cmd,
	}}
	for i, b := range layers {
		image.Layers = append(image.Layers, &Layer{blob: b, diffID: c.RootFS.DiffIDs[i]})
	}
	return image, nil
}

// isCompatible reports whether two platforms agree in each part that both of them state.
func isCompatible(have, want v1.Platform) bool {
	agree := func(a, b string) bool { return a == "" || b == "" || a == b }
	return agree(have.OS, want.OS) && agree(have.Architecture, want.Architecture) && agree(have.Variant, want.Variant)
}

func wrongPlatform(want v1.Platform, have ...string) error {
	return fmt.Errorf("%w: it is for %.256q, not %s; use an image made for that platform", imagefile.ErrArchitecture, strings.Join(have, ", "), want)
}
