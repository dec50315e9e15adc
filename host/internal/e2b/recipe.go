package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/host/internal/e2b/steps"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/host/internal/printable"
)

// A recipe is what a client starts a build with.
type recipe struct {
	FromImage, FromTemplate string
	FromImageRegistry       *registryLogin
	Steps                   []steps.Step
	Force                   bool // nothing comes from the cache
	commands
}

// maxCommand is the limit of a start or ready command, in bytes.
const maxCommand = 16 << 10

func (c recipe) check() error {
	_, err := steps.Translate(steps.Base{}, c.Steps)
	switch {
	case err != nil:
		return wire.Errorf(http.StatusBadRequest, "%v", err)
	case (c.FromImage == "") == (c.FromTemplate == ""):
		return wire.Errorf(http.StatusBadRequest, "a build needs either fromImage or fromTemplate")
	case c.FromImageRegistry != nil && c.FromImageRegistry.Type != "registry":
		return wire.Unsupported(fmt.Sprintf("logins of the type %.20q; give the registry's user name and password", c.FromImageRegistry.Type))
	case max(len(c.StartCmd), len(c.ReadyCmd)) > maxCommand:
		return wire.Errorf(http.StatusBadRequest, "a start or ready command can have %d KiB; copy a script into the template, and run that", maxCommand>>10)
	}
	return nil
}

// A job is a build in progress. It acts for the key that has started it, but outlasts that request.
type job struct {
	request
	*build
	recipe
	dir      string   // holds its Dockerfile, its context, and each image until that is stored
	releases []func() // of the uploads in its context
}

func startBuild(r request, c recipe) (reply, error) {
	b, _, _ := r.server.builds.find(r.project, r.PathValue("name"), r.PathValue("build"))
	if b == nil {
		return reply{}, errNoBuild
	}
	if err := c.check(); err != nil {
		return reply{}, err
	}
	dir, err := os.MkdirTemp(r.server.uploads.dir, "build-")
	if err != nil {
		return reply{}, err
	}
	r.Request, r.response = nil, nil
	j := &job{request: r, build: b, recipe: c, dir: dir}
	if err := j.makeContext(); err != nil {
		j.cleanUp()
		return reply{}, err
	}
	return reply{status: http.StatusAccepted}, r.server.builds.start(r.project, b, j.run, j.cleanUp)
}

// makeContext creates the build's context, with each upload that its steps need.
func (j *job) makeContext() error {
	if err := os.Mkdir(j.contextDir(), 0o700); err != nil {
		return err
	}
	for i, step := range j.Steps {
		if step.Type != "COPY" {
			continue
		}
		release, err := j.server.uploads.hold(j.project, j.scoped(step.FilesHash), filepath.Join(j.contextDir(), step.FilesHash))
		if release == nil {
			return wire.Errorf(http.StatusBadRequest, "the files of step %d have not been uploaded, or made way for others; a project can have %d GiB of uploads",
				i+1, maxUploadBytes>>30)
		}
		j.releases = append(j.releases, release)
		if err != nil && !errors.Is(err, os.ErrExist) {
			return err
		}
	}
	return nil
}

func (j *job) cleanUp() {
	_ = os.RemoveAll(j.dir) // or else the next daemon does
	for _, release := range j.releases {
		release()
	}
}

// staging keeps each image that the job writes on the host's state disk, and within the room that the project has now.
func (j *job) staging(ctx context.Context) (imagebuild.Staging, error) {
	free, err := j.freeDisk(ctx)
	return imagebuild.Staging{Dir: j.dir, MaxSize: max(free, 1)}, err
}

func (j *job) contextDir() string { return filepath.Join(j.dir, "context") }

func (j *job) run(ctx context.Context) (err error) {
	if _, j.limits, err = j.host.Project(ctx); err != nil { // they may have changed while the build waited
		return err
	}
	image, base, err := j.findBase(ctx)
	if err != nil {
		return &failure{err.Error(), baseStep}
	}
	dockerfile, err := steps.Translate(base, j.Steps)
	if err != nil {
		return &failure{err.Error(), baseStep}
	}
	if err := j.buildImage(ctx, image, dockerfile); err != nil {
		return err
	}
	if err := j.finalize(ctx, dockerfile.HasDir); err != nil {
		return &failure{err.Error(), finalStep}
	}
	j.log.printf("The template %s is ready", j.build.template)
	return nil
}

// findBase returns the image that the steps start from, as a Dockerfile's FROM would name it.
func (j *job) findBase(ctx context.Context) (image string, _ steps.Base, _ error) {
	name := templateName(j.FromTemplate)
	if strings.TrimSuffix(j.FromImage, ":latest") == "e2bdev/base" { // the SDKs' default
		return stockImages[baseTemplate], steps.Base{User: "user"}, j.addStock(ctx, stockImages[baseTemplate])
	} else if name == "" {
		return j.FromImage, steps.Base{}, nil
	}
	spec, snapshot, err := j.request.template(ctx, name)
	switch {
	case err != nil:
		return "", steps.Base{}, err
	case isStock(spec.Image):
		return spec.Image, steps.Base{User: "user"}, j.addStock(ctx, spec.Image)
	case spec.From != "":
		if parent, _, err := j.findTag(ctx, name); err == nil && j.commands == (commands{}) {
			j.commands = parent.commands
		}
		if spec.Image, err = j.commitOnce(ctx, snapshot); err != nil {
			return "", steps.Base{}, err
		}
	}
	found, err := j.host.Images().Get(ctx, spec.Image)
	if errors.Is(err, fs.ErrNotExist) {
		return "", steps.Base{}, errNoTemplate(name)
	} else if err != nil {
		return "", steps.Base{}, err
	}
	return spec.Image, steps.Base{User: cmp.Or(snapshot.Spec.User, found.Config.User, "root"), Dir: cmp.Or(snapshot.Spec.Dir, found.Config.WorkingDir)}, nil
}

// addStock gives the project one of the stockImages, unless it has an image of that name.
func (j *job) addStock(ctx context.Context, image string) error {
	_, err := j.host.Images().Get(ctx, image)
	if errors.Is(err, fs.ErrNotExist) {
		j.log.printf("Waiting for stock:%s", image)
		_, err = j.host.Images().AddStock(ctx, image, "stock:"+image)
	}
	return err
}

// filesOf returns the name of the image that has a snapshot's files, once a template has started from that snapshot.
func filesOf(snapshot host.Snapshot) string { return namePrefix + "files-" + snapshot.ID }

// commitOnce returns the name of an image of a snapshot's files.
func (j *job) commitOnce(ctx context.Context, snapshot host.Snapshot) (image string, err error) {
	image = filesOf(snapshot)
	if _, err := j.host.Images().Get(ctx, image); !errors.Is(err, fs.ErrNotExist) {
		return image, err
	}
	j.log.printf("Making an image of the files of %s", j.FromTemplate)
	staging, err := j.staging(ctx)
	if err != nil {
		return "", err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	session, err := j.host.CreateThrowaway(ctx, host.Spec{
		From: snapshot.Name, Allow: []string{}, Secrets: []host.Secret{}, ConnectTo: map[string]string{}, UpstreamCA: []byte{}, Labels: map[string]string{},
	})
	if err != nil {
		return "", err
	}
	_, err = imagebuild.Commit(ctx, j.host, session.Name(), image, imagebuild.CommitOptions{
		Staging: staging, Warn: func(text string) { j.log.printf("%s", text) },
	})
	return image, cmp.Or(err, j.host.Remove(context.WithoutCancel(ctx), session.Name()))
}

func (j *job) buildImage(ctx context.Context, base string, dockerfile *steps.Dockerfile) error {
	file := filepath.Join(j.dir, "Dockerfile")
	if err := os.WriteFile(file, []byte(dockerfile.String()), 0o600); err != nil {
		return err
	}
	staging, err := j.staging(ctx)
	if err != nil {
		return err
	}
	listed := registries(j.limits.Registries)
	_, err = imagebuild.Build(ctx, j.host, imageOf(j.build.template), imagebuild.Options{
		Context: j.contextDir(), Dockerfile: file, Args: dockerfile.Args, Aliases: map[string]string{steps.BaseName: base},
		NoCache: j.Force, RerunFrom: dockerfile.RerunFrom, Staging: staging,
		Guest: host.Spec{Allow: j.limits.Allow, Memory: max(int64(j.options.MemoryMB)<<20, 2<<30)},
		Login: listed.login(*cmp.Or(j.FromImageRegistry, new(registryLogin))),
		Log:   &printable.LineWriter{Limit: maxLogLine, Print: j.logAsSteps(dockerfile)},
	})
	failed, isStep := errors.AsType[*imagebuild.StepError](err)
	if !isStep || failed.Line < 1 || failed.Line > len(dockerfile.Lines) {
		return err
	}
	number := dockerfile.Lines[failed.Line-1].Step
	message := strings.TrimSpace(fmt.Sprintf("%s: %v\n%s", j.describeStep(number), failed.Err, failed.Output))
	if len(failed.EgressDenied) > 0 {
		message += fmt.Sprintf("\nThe project may not reach %s; ask the operator for `waxvm project update --allow`.", strings.Join(failed.EgressDenied, ", "))
	}
	if number == 0 {
		return &failure{message, baseStep}
	}
	return &failure{message, strconv.Itoa(number)}
}

// instructionLine matches the line of the builder's log with which an instruction starts.
var instructionLine = regexp.MustCompile(`^step \d+ of \d+, line (\d+): `)

// logAsSteps returns a function that logs a line of the builder's. It shows the template's steps in place of the Dockerfile's instructions.
func (j *job) logAsSteps(dockerfile *steps.Dockerfile) func(line string) {
	shown := -1
	return func(line string) {
		var number int
		if match := instructionLine.FindStringSubmatch(line); match != nil {
			number, _ = strconv.Atoi(match[1]) // it is checked next
		}
		if number < 1 || number > len(dockerfile.Lines) {
			j.log.printf("%s", line)
		} else if step := dockerfile.Lines[number-1].Step; step > shown {
			shown = step
			j.log.printf("%s", j.describeStep(step))
		}
	}
}

func (j *job) describeStep(number int) string {
	if number == 0 {
		return fmt.Sprintf("FROM %.300s", j.FromImage+j.FromTemplate)
	}
	return fmt.Sprintf("[%d/%d] %s", number, len(j.Steps), j.Steps[number-1])
}
