package imagebuild

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// The script comes from the client and not from the builder's image, so that the two can be of different versions.
//
//go:embed buildah.sh
var guestScript string

// command returns a call of one of the script's functions.
func (b *build) command(ctx context.Context, function string, args ...string) *host.Cmd {
	return b.guest.Command(ctx, "bash", append([]string{"-c", guestScript, "buildah.sh", function}, args...)...)
}

func (b *build) script(ctx context.Context, function string, args ...string) error {
	return runQuietly(b.command(ctx, function, args...))
}

// runQuietly runs a call whose stderr matters only if it fails.
func runQuietly(cmd *host.Cmd) error {
	stderr := newBuildLog(nil, nil)
	cmd.Stderr = stderr
	err := cmd.Run()
	if _, exited := errors.AsType[*host.ExitError](err); exited {
		return fmt.Errorf("the builder failed: %v; its last output:\n%s", err, stderr.lastOutput())
	}
	return err
}

// sendInputs boots the guest, and gives it the context, the Dockerfiles and the bases.
func (b *build) sendInputs(ctx context.Context) error {
	rename := func(image string) string { return b.bases[image].standIn.name }
	files := []file{
		{"Dockerfile", []byte(b.plan.text(len(b.plan.steps), rename))},
		{"Dockerfile.unforced", []byte(b.plan.text(b.unforcedSteps(), rename))},
	}
	var layersAndPaths []string
	for _, found := range b.bases {
		files = append(files, file{found.standIn.layer + ".tar", found.standIn.archive})
		layersAndPaths = append(layersAndPaths, found.standIn.layer, found.path)
	}
	cmd := b.command(ctx, "receive", layersAndPaths...)
	return piped(func(w io.Writer) error {
		buffered := bufio.NewWriterSize(w, 256<<10)
		archive := tar.NewWriter(buffered)
		for _, f := range files {
			if err := f.addTo(archive); err != nil {
				return err
			}
		}
		if err := b.files.addTo(ctx, archive, "context"); err != nil {
			return err
		}
		return cmp.Or(archive.Close(), buffered.Flush())
	}, func(r io.Reader) error {
		cmd.Stdin = r
		return runQuietly(cmd)
	})
}

// piped runs write and read side by side, with a pipe between them. It returns the error of the first to fail.
func piped(write func(io.Writer) error, read func(io.Reader) error) error {
	r, w := io.Pipe()
	results := make(chan error, 2)
	go func() {
		err := write(w)
		results <- err
		w.CloseWithError(err)
	}()
	results <- read(r)
	r.Close()
	return cmp.Or(<-results, <-results)
}

// unforcedSteps returns how many steps come before Options.RerunFrom.
func (b *build) unforcedSteps() int {
	first := slices.IndexFunc(b.plan.steps, func(s *step) bool { return s.node.EndLine >= b.opts.RerunFrom })
	if b.opts.RerunFrom <= 0 || first < 0 {
		return len(b.plan.steps)
	}
	return first
}

// runSteps runs the Dockerfile. To force its later steps, it first builds only the others, and drops the rest of the cache.
func (b *build) runSteps(ctx context.Context) error {
	if unforced := b.unforcedSteps(); unforced < len(b.plan.steps) {
		if unforced > 0 {
			if err := b.runDockerfile(ctx, "Dockerfile.unforced"); err != nil {
				return err
			}
		}
		if err := b.script(ctx, "prune", b.usedImages()...); err != nil {
			return err
		}
	}
	return b.runDockerfile(ctx, "Dockerfile")
}

func (b *build) runDockerfile(ctx context.Context, name string) error {
	args := []string{"--file=" + name}
	for _, name := range slices.Sorted(maps.Keys(b.opts.Args)) {
		args = append(args, "--build-arg="+name+"="+b.opts.Args[name])
	}
	for _, secret := range b.opts.Guest.Secrets {
		args = append(args, fmt.Sprintf("--secret=id=%s,src=/run/waxvm/secrets/%[1]s", secret.Name))
	}
	cmd := b.command(ctx, "build", args...)
	cmd.Stdout, cmd.Stderr = b.log, b.log
	b.log.restart()
	err := cmd.Run()
	b.log.flush()
	exit, exited := errors.AsType[*host.ExitError](err)
	if !exited || exit.Outcome == host.Interrupted {
		if err == nil {
			for _, rule := range cmd.Result.EgressDenied {
				b.log.printf("a step was refused %s, and went on without it", rule)
			}
		}
		return err
	}
	if b.log.current() == nil {
		return fmt.Errorf("the builder failed: %v; its last output:\n%s", err, b.log.lastOutput())
	}
	if b.log.cause != "" {
		err = errors.New(b.log.cause)
	}
	if exit.OOMKills > 0 {
		err = fmt.Errorf("%w (%w: the guest needs more memory)", err, host.ErrExhausted)
	}
	failure := b.log.current().fail(err)
	failure.Output, failure.EgressDenied = b.log.lastOutput(), exit.EgressDenied
	return failure
}

// usedImages returns the arguments of the script's prune: the last image of each stage, and every image that the build has used.
func (b *build) usedImages() []string {
	var ends, all []string
	for _, found := range b.bases {
		all = append(all, found.standIn.id[:shortID])
	}
	for i, s := range b.plan.steps {
		id := b.log.results[s]
		if id == "" {
			continue
		}
		all = append(all, id)
		if isLast := i+1 == len(b.plan.steps); isLast || b.plan.steps[i+1].stage != s.stage || b.log.results[b.plan.steps[i+1]] == "" {
			ends = append(ends, id)
		}
	}
	return []string{strings.Join(ends, " "), strings.Join(all, " ")}
}

// maxConfiguration is the size of the largest configuration that the guest can send. That includes the history of the steps.
const maxConfiguration = 8 << 20

// export makes an image file of what the steps have built. The guest sends one line of settings, and then a tar.
func (b *build) export(ctx context.Context, dst string) error {
	b.log.printf("writing the image")
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return piped(func(w io.Writer) error {
		cmd := b.command(ctx, "send", b.log.results[b.plan.steps[len(b.plan.steps)-1]])
		cmd.Stdout = w
		return runQuietly(cmd)
	}, func(r io.Reader) error {
		stream := bufio.NewReaderSize(r, maxConfiguration)
		config, err := b.readSettings(stream)
		if err == nil {
			_, err = rootfs.BuildFiles(ctx, dst, stream, config, rootfs.Options{Platform: b.platform})
		}
		return err
	})
}

// readSettings returns the settings that the steps have made, with those of the target's base that a Dockerfile can't set.
func (b *build) readSettings(stream *bufio.Reader) (config imagefile.Config, _ error) {
	var built struct {
		Config struct {
			Env, Entrypoint, Cmd []string
			User, WorkingDir     string
		}
	}
	line, err := stream.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		return config, invalid("the image's configuration is over the limit of 8 MiB")
	}
	if err := cmp.Or(err, json.Unmarshal(line, &built)); err != nil {
		return config, fmt.Errorf("the image's settings: %w", err)
	}
	if root := b.bases[b.plan.rootImage()]; root != nil {
		config = *root.image.Config
	}
	config.Env, config.User, config.WorkingDir = built.Config.Env, built.Config.User, built.Config.WorkingDir
	config.Entrypoint, config.Cmd = built.Config.Entrypoint, built.Config.Cmd
	return config, nil
}
