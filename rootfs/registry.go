package rootfs

import (
	"context"
	"fmt"
	"net/http"

	"github.com/google/go-containerregistry/pkg/authn"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/rootfs/internal/oci"
)

// A Login is who pulls from a registry. The zero Login is anonymous.
type Login struct {
	Username, Password string
	// FromDocker uses this user's credentials for Docker, instead of Username and Password.
	FromDocker bool
	// Transport, if not nil, carries all the pull's requests, including those to servers that the registry names.
	Transport http.RoundTripper
}

// access tells the registry client what [Options.Login] has chosen for a registry.
func (o Options) access(target authn.Resource) (_ authn.Authenticator, _ http.RoundTripper, err error) {
	login := Login{FromDocker: true}
	if o.Login != nil {
		registry := target.RegistryStr()
		if registry == "index.docker.io" {
			registry = "docker.io"
		}
		if login, err = o.Login(registry); err != nil {
			return nil, nil, err
		}
	}
	credentials := authn.Anonymous
	if login.FromDocker {
		credentials, err = authn.DefaultKeychain.Resolve(target)
	} else if login.Username != "" || login.Password != "" {
		credentials = &authn.Basic{Username: login.Username, Password: login.Password}
	}
	return credentials, login.Transport, err
}

// A Remote is an image in a registry, whose layers have not been downloaded.
type Remote struct {
	image *oci.Image
	opts  Options
}

// FindRemote asks a registry for the image that a reference such as "debian:13" names.
// Unlike [Build], it never takes the reference for a path or a recipe.
func FindRemote(ctx context.Context, reference string, opts Options) (*Remote, error) {
	platform, err := parsePlatform(opts.Platform)
	if err != nil {
		return nil, err
	}
	image, err := oci.Pull(ctx, reference, platform, opts.access)
	if err != nil {
		return nil, fmt.Errorf("pull %.256q: %w", reference, err)
	}
	return &Remote{image, opts}, nil
}

// ID returns a text that is the same for two Remotes only if they give the same image file.
func (r *Remote) ID() string { return fmt.Sprintf("%d-%s", builderVersion, r.image.ID) }

// Build downloads the image, and makes an image file at dst as [Build] does. Call it only once.
func (r *Remote) Build(ctx context.Context, dst string) (imagefile.Info, error) {
	return run(ctx, dst, r.opts, func(ctx context.Context, b *build) error { return b.fromLayers(ctx, r.image) })
}
