package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/host/internal/cli/egressflags"
	"github.com/waxvm/waxvm/host/internal/cli/flagtype"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// dockerfileFlags are the flags of image build that only a Dockerfile takes.
type dockerfileFlags struct {
	file, target string
	arguments    []string
	noCache      bool
	cpus         flagtype.Count
	memory, disk flagtype.Size
	egress       egressflags.Flags

	set *pflag.FlagSet // has only these flags
}

func (f *dockerfileFlags) register(flags *pflag.FlagSet) {
	f.set = pflag.NewFlagSet("", pflag.ContinueOnError)
	f.set.SortFlags = false
	f.set.StringVarP(&f.file, "file", "f", "", "build the Dockerfile `FILE`, with the directory SOURCE as its context")
	f.set.StringArrayVar(&f.arguments, "build-arg", nil, "set one of the Dockerfile's ARGs, as `NAME=VALUE` (repeatable)")
	f.set.StringVar(&f.target, "target", "", "build the Dockerfile's `STAGE` (default the last)")
	f.set.BoolVar(&f.noCache, "no-cache", false, "run every step of the Dockerfile again")
	f.set.Var(&f.cpus, "cpus", "give the build's VM `N` CPUs (default 2)")
	f.set.Var(&f.memory, "memory", "give the build's VM `SIZE` of memory (default 2G)")
	f.set.Var(&f.disk, "disk", "give the build's VM a disk of `SIZE` (default 20G)")
	f.egress.Register(f.set)
	groupFlags(f.set, "Dockerfile flags", "file", "build-arg", "target", "no-cache", "cpus", "memory", "disk")
	groupEgressFlags(f.set)
	flags.AddFlagSet(f.set)
}

// checkUnused refuses the flags for a source that is no Dockerfile.
func (f *dockerfileFlags) checkUnused(cmd *cobra.Command) (err error) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		if flag.Changed && err == nil {
			err = usageError(cmd, fmt.Errorf("--%s is for a Dockerfile; give one as SOURCE, or with -f", flag.Name))
		}
	})
	return err
}

// build builds a Dockerfile, and returns the image's digest.
func (f *dockerfileFlags) build(cmd *cobra.Command, log *stderrlog.Logger, r buildRequest) (string, error) {
	options, err := f.options(cmd.Context(), r.source)
	if err != nil {
		return "", err
	}
	options.File = r.output
	image, err := buildDockerfile(cmd, log, r.name, r.platform, options)
	return image.Digest, err
}

// options checks the flags and reads their files.
func (f *dockerfileFlags) options(ctx context.Context, source string) (imagebuild.Options, error) {
	options := dockerfileAsSource(source)
	if f.file != "" {
		options = imagebuild.Options{Context: source, Dockerfile: f.file}
	}
	options.Target, options.NoCache, options.Args = f.target, f.noCache, map[string]string{}
	arguments, err := readEnv(nil, "--build-arg", f.arguments)
	for _, argument := range arguments {
		name, value, _ := strings.Cut(argument, "=")
		options.Args[name] = value
	}
	if err = cmp.Or(err, f.egress.Parse()); err == nil {
		err = f.egress.ReadFiles(ctx)
	}
	options.Guest = host.Spec{CPUs: int(f.cpus), Memory: int64(f.memory), Disk: int64(f.disk)}
	f.egress.Apply(&options.Guest)
	return options, err
}

// dockerfileAsSource returns the options for a Dockerfile whose own directory is its context.
func dockerfileAsSource(path string) imagebuild.Options {
	return imagebuild.Options{Context: filepath.Dir(path), Dockerfile: path}
}

// buildDockerfile is imagebuild.Build with its log on stderr. If platform is not empty, it must be the guests'.
// The build always goes through the host, which keeps its cache.
func buildDockerfile(cmd *cobra.Command, log *stderrlog.Logger, name, platform string, options imagebuild.Options) (host.Image, error) {
	if !log.Quiet {
		options.Log = log.Out
	}
	image, err := fromHost(cmd, log, func(h *host.Host, ctx context.Context) (host.Image, error) {
		if guests, err := h.Images().Platform(ctx); err == nil && platform != "" && !strings.HasPrefix(platform+"/", guests+"/") {
			return host.Image{}, fmt.Errorf("a Dockerfile's steps run in a guest, and this host's guests are %s; build it on a host for %.64q", guests, platform)
		}
		return imagebuild.Build(ctx, h, name, options)
	})
	if failure, ok := errors.AsType[*imagebuild.StepError](err); ok {
		text := failure.Error() // it is not wrapped, because a step's exit status must not become waxvm's
		for _, rule := range failure.EgressDenied {
			text += fmt.Sprintf("\nthe build was refused %s; allow it with: --allow %s", rule, shellQuote(rule))
		}
		return image, errors.New(text)
	}
	return image, err
}
