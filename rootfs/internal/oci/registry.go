package oci

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"
)

// stallTimeout is how long a registry may send nothing.
const stallTimeout = time.Minute

var errStalled = errors.New("the registry sent nothing for a minute; check the network and HTTPS_PROXY, and try again")

// A repository is a store in a registry.
type repository struct {
	name   name.Repository
	puller *remote.Puller
}

// An Access returns the credentials for a registry, and the transport for its requests, or nil for the usual one.
type Access func(registry authn.Resource) (authn.Authenticator, http.RoundTripper, error)

// Pull finds the image that a reference such as "debian:13" names. If access fails, Pull contacts no registry.
func Pull(ctx context.Context, reference string, want v1.Platform, access Access) (*Image, error) {
	ref, err := name.ParseReference(reference)
	if err != nil {
		return nil, fmt.Errorf("it is no file or directory, nor a registry reference such as debian:13: %w", err)
	}
	r := repository{name: ref.Context()}
	credentials, carrier, err := access(r.name)
	if err != nil {
		return nil, err
	}
	r.puller, err = remote.NewPuller(
		remote.WithAuth(credentials),
		remote.WithTransport(httpsOnly{r.name.RegistryStr(), cmp.Or(carrier, remote.DefaultTransport)}),
		remote.WithUserAgent("waxvm"))
	if err != nil {
		return nil, err
	}
	text, err := r.get(ctx, ref)
	if err != nil {
		return nil, err
	}
	var top manifest
	if err := json.Unmarshal(text, &top); err != nil {
		return nil, fmt.Errorf("its manifest: %w", err)
	}
	return resolve(ctx, r, top, want)
}

func (r repository) get(ctx context.Context, ref name.Reference) ([]byte, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, stallTimeout, errStalled)
	defer cancel()
	found, err := r.puller.Get(ctx, ref)
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), r.explain(err))
	}
	if len(found.Manifest) > maxDocument {
		return nil, errors.New("its manifest is larger than the limit of 8 MiB")
	}
	return found.Manifest, nil
}

func (r repository) manifest(d v1.Descriptor) blob {
	return blob{d.Digest, d.Size, func(ctx context.Context) (io.ReadCloser, error) {
		text, err := r.get(ctx, r.name.Digest(d.Digest.String()))
		return io.NopCloser(bytes.NewReader(text)), err
	}}
}

func (r repository) blob(d v1.Descriptor) blob {
	request := func(ctx context.Context) (io.ReadCloser, error) {
		layer, err := r.puller.Layer(ctx, r.name.Digest(d.Digest.String()))
		if err != nil {
			return nil, r.explain(err)
		}
		body, err := layer.Compressed()
		return body, r.explain(err)
	}
	return blob{d.Digest, d.Size, func(ctx context.Context) (io.ReadCloser, error) {
		return startDownload(ctx, d.Size, request)
	}}
}

// explain adds advice to an error that the registry returned.
func (r repository) explain(err error) error {
	refusal, ok := errors.AsType[*transport.Error](err)
	if !ok {
		return err
	}
	switch refusal.StatusCode {
	case http.StatusUnauthorized, http.StatusForbidden:
		return fmt.Errorf("the registry denied access; check the name, or run `docker login %s`: %w", r.name.RegistryStr(), err)
	case http.StatusNotFound:
		return fmt.Errorf("the registry does not have it; check the name and tag: %w", err)
	default:
		return err
	}
}

// httpsOnly is a transport that enforces Docker's rule that only a registry on loopback may use plain HTTP. By
// default, the library would send a password unencrypted to any private address.
type httpsOnly struct {
	registry string
	next     http.RoundTripper
}

func (t httpsOnly) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.URL.Scheme != "https" && req.URL.Host == t.registry && !isLoopback(req.URL.Hostname()) {
		return nil, errors.New("plain HTTP is only for a registry on loopback")
	}
	return t.next.RoundTrip(req)
}

func isLoopback(host string) bool {
	addr, _ := netip.ParseAddr(host)
	return addr.IsLoopback() || host == "localhost" || strings.HasSuffix(host, ".localhost")
}
