// Package imagebuild builds images from Dockerfiles. The steps run in a throwaway guest, and nothing of them on this machine.
package imagebuild

import (
	"context"
	"errors"
	"io"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs"
)

// Options say what to build, and how.
type Options struct {
	// Context is the directory that COPY and ADD read. Empty means that there are no files.
	Context string

	// Dockerfile is the path of the Dockerfile, which need not be in Context. Empty means the file Dockerfile in Context.
	Dockerfile string

	// Args holds the values of the Dockerfile's ARG instructions.
	Args map[string]string

	// Target is the stage to build. Empty means the last.
	Target string

	// NoCache discards the cache of the image's name, so that every step runs.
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

	// Log, if not nil, gets the build's output as it comes, one line in each Write.
	// Whatever a terminal would act on is escaped.
	Log io.Writer
}

// A StepError is the failure of one instruction of a Dockerfile.
type StepError struct {
	Line         int      // where the instruction starts, counted from 1
	Instruction  string   // as the Dockerfile has it
	Output       string   // the last lines that it printed, with control characters escaped
	EgressDenied []string // as in [host.Result]
	Err          error    // the cause
}

func (e *StepError) Error() string { return e.Err.Error() }

func (e *StepError) Unwrap() error { return e.Err }

// Build builds a Dockerfile, and stores the image under a name. If a step fails, the error is a [*StepError].
func Build(context.Context, *host.Host, string, Options) (host.Image, error) {
	return host.Image{}, errors.ErrUnsupported
}
