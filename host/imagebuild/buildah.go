package imagebuild

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/host"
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
	if exit, exited := errors.AsType[*host.ExitError](err); exited {
		return builderFailure(exit.Result, stderr.lastOutput())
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
		args = append(args, fmt.Sprintf("--secret=type=file,id=%s,src=/run/waxvm/secrets/%[1]s", secret.Name))
	}
	cmd := b.command(ctx, "build", args...)
	cmd.Stdout, cmd.Stderr = b.log, b.log
	b.log.restart()
	err := cmd.Run()
	b.log.flush()
	if exit, exited := errors.AsType[*host.ExitError](err); exited {
		return b.explain(exit.Result)
	} else if err != nil {
		return err
	}
	for _, rule := range cmd.Result.EgressDenied {
		b.log.printf("a step went on without %s, which it was refused; allow it with --allow %[1]s", rule)
	}
	return nil
}

// explain returns the error for a run of Buildah that has failed.
func (b *build) explain(result *host.Result) error {
	current, output := b.log.current(), b.log.lastOutput()
	if current == nil || result.Outcome == host.Interrupted {
		return builderFailure(result, output)
	}
	cause := cmp.Or(b.log.cause, result.String())
	switch {
	case result.OOMKills > 0:
		cause += ", after the guest ran out of memory; give it more with --memory"
	case strings.Contains(strings.ToLower(cause+output), "no space left on device"):
		cause += ", perhaps because the guest's disk is full; give it more with --disk"
	}
	failure := current.fail(errors.New(cause))
	failure.Output, failure.EgressDenied = output, result.EgressDenied
	return failure
}

// builderFailure returns the error for a call that no step is to blame for. It is no [host.ExitError], since the call is not the caller's.
func builderFailure(result *host.Result, output string) error {
	if result.Outcome == host.Interrupted {
		return fmt.Errorf("%w: %s", host.ErrInterrupted, result.Reason)
	}
	return fmt.Errorf("the builder failed: %v; its last output:\n%s", result, output)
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
