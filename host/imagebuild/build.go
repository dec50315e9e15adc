// Package imagebuild builds images from Dockerfiles. Buildah runs the steps in a throwaway guest, and nothing of them
// runs on this machine. The package is only a client of a [host.Host], so that host can be on the network.
package imagebuild

import (
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/proto/protocol"
	"github.com/waxvm/waxvm/rootfs"
)

// Options say what to build, and how.
type Options struct {
	// Context is the directory that COPY and ADD read. Empty means that there are no files.
	// Without what its .dockerignore leaves out, it can have 2 GiB in 200,000 entries. Links are copied as links.
	Context string

	// Dockerfile is the path of the Dockerfile, which need not be in Context. Empty means the file Dockerfile in Context.
	Dockerfile string

	// Args holds the values of the Dockerfile's ARG instructions.
	Args map[string]string

	// Target is the stage to build. Empty means the last.
	Target string

	// Cache names the cache to use, and has the form of an image's name. Empty means the name of the image.
	Cache string

	// NoCache discards that cache, so that every step runs.
	NoCache bool

	// RerunFrom is a line of the Dockerfile. The step on that line and all later steps run even if the cache has them.
	// Zero forces no step.
	RerunFrom int

	// Guest is the size and the egress policy of the guest that builds. Only its CPUs, Memory, Disk, Allow, Secrets,
	// ConnectTo and UpstreamCA count. The default size is 2 CPUs, 2 GiB of memory and a disk of 20 GiB.
	Guest host.Spec

	// Aliases maps an image's name, as the Dockerfile writes it, to the image to use instead:
	// a stored image, a stock image or a registry's.
	Aliases map[string]string

	// Login decides which registries the build may pull from, and as whom. See [rootfs.Options.Login].
	// If it is nil, the build may pull from any, with this user's credentials for Docker.
	Login func(registry string) (rootfs.Login, error)

	// File, if not empty, is a path to which the image file is written too.
	File string

	// Staging says where the image, and each that is pulled, is written first.
	Staging Staging

	// Log, if not nil, gets the build's output as it comes, one line in each Write.
	// Whatever a terminal would act on is escaped.
	Log io.Writer
}

// Build builds a Dockerfile, and stores the image under a name. If an instruction is to blame for a failure, the error
// is a [*StepError]. A build that fails changes no image's name.
//
// Each name has a cache of its last build's steps; see [CacheSnapshot].
// Any number of builds can run at once, even of one name.
func Build(ctx context.Context, h *host.Host, name string, opts Options) (host.Image, error) {
	b, err := newBuild(ctx, h, name, opts)
	if err != nil {
		return host.Image{}, err
	}
	if opts.File != "" {
		if err := b.run(ctx, opts.File); err != nil {
			return host.Image{}, err
		}
		return h.Images().Add(ctx, name, opts.File)
	}
	return opts.Staging.store(ctx, h.Images(), name, func(dst string) error { return b.run(ctx, dst) })
}

// A build is the state of one call of Build.
type build struct {
	host     *host.Host
	snapshot string // the name of the snapshot that holds the cache
	opts     Options
	platform string
	plan     *plan
	files    buildContext
	bases    map[string]*base // by the name that the Dockerfile gives
	log      *buildLog
	guest    *host.Session
}

// newBuild makes every check that needs no guest.
func newBuild(ctx context.Context, h *host.Host, name string, opts Options) (_ *build, err error) {
	cache := cmp.Or(opts.Cache, name)
	if err := cmp.Or(protocol.CheckName("image", name), protocol.CheckName("cache", cache)); err != nil {
		return nil, err
	}
	b := &build{host: h, snapshot: CacheSnapshot(cache), opts: opts}
	if b.platform, err = h.Images().Platform(ctx); err != nil {
		return nil, err
	}
	if b.plan, b.files, err = readInputs(opts, b.platform); err != nil {
		return nil, err
	}
	if err := b.files.check(ctx); err != nil {
		return nil, err
	}
	b.log = newBuildLog(opts.Log, b.plan.steps)
	return b, b.findBases(ctx)
}

// run builds the image file at dst.
func (b *build) run(ctx context.Context, dst string) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	removeStaleNames(b.host.Images())
	if err := b.createGuest(ctx); err != nil {
		return err
	}
	defer b.removeGuest(ctx)
	if err := b.attachBases(ctx); err != nil {
		return err
	}
	if err := b.sendInputs(ctx); err != nil {
		return err
	}
	err := b.runSteps(ctx)
	if err == nil {
		err = b.export(ctx, dst)
	}
	if _, failedStep := errors.AsType[*StepError](err); err == nil || failedStep {
		b.saveCache(ctx)
	}
	return err
}

// removeGuest doesn't wait long, and doesn't fail the build, because the host would remove the session by itself.
func (b *build) removeGuest(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if err := b.host.Remove(ctx, b.guest.Name()); err != nil {
		b.log.printf("%v; the host removes it within 10 minutes", err)
	}
}
