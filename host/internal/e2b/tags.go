package e2b

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/imagebuild"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
)

// defaultTag is the tag that a template's name alone means.
const defaultTag = "default"

// maxTags limits the tags of all of a project's templates.
const maxTags = 1000

// buildPrefix starts the name of each build's snapshot. The build's ID follows.
const buildPrefix = "e2b-build-"

// imageOf returns the name of the image that a template's last build has made.
func imageOf(template string) string {
	return fmt.Sprintf("%s%.46s-%.12s", namePrefix, template, digest([]byte(template)))
}

// isOfBuilder reports whether a snapshot is a build's, or is the cache of builds.
func isOfBuilder(snapshot string) bool {
	return strings.HasPrefix(snapshot, buildPrefix) || strings.HasPrefix(snapshot, imagebuild.CacheSnapshot(""))
}

var nameSyntax = regexp.MustCompile(`^[a-z0-9][a-z0-9._-]{0,127}$`)

// checkNames returns the names of templates or tags in lower case, and without repeats.
func checkNames(noun string, given ...string) (names []string, _ error) {
	if len(given) > maxTags {
		return nil, errTooManyTags
	}
	for _, name := range given {
		if name = strings.ToLower(name); !nameSyntax.MatchString(name) {
			return nil, wire.Errorf(http.StatusBadRequest, "%.140q can't name a %s; give up to 128 letters, digits, '.', '_' and '-'", name, noun)
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names, nil
}

var errTooManyTags = wire.Errorf(http.StatusForbidden, "a project's templates can have %d tags in all; delete a template, or remove some tags", maxTags)

// findTag returns the tag that NAME, NAME:TAG or NAME:BUILD means, and its build's snapshot.
// If there is none, the error is [fs.ErrNotExist].
func (r request) findTag(ctx context.Context, name string) (tag, host.Snapshot, error) {
	template, wanted, _ := strings.Cut(strings.ToLower(name), ":")
	tags, err := r.server.catalog.tags(r.project)
	i := slices.IndexFunc(tags, func(t tag) bool {
		return t.Template == template && (t.Name == cmp.Or(wanted, defaultTag) || t.Build == wanted)
	})
	if i < 0 {
		return tag{}, host.Snapshot{}, cmp.Or(err, fs.ErrNotExist)
	}
	snapshot, err := r.host.Snapshot(ctx, buildPrefix+tags[i].Build)
	return tags[i], snapshot, err
}

// tagsOf returns the tags of a template. It has none unless it has been built.
func (r request) tagsOf(ctx context.Context, template string) ([]tag, error) {
	tags, err := r.server.catalog.tags(r.project)
	tags = slices.DeleteFunc(slices.Clone(tags), func(t tag) bool { return t.Template != strings.ToLower(template) })
	if len(tags) == 0 {
		return nil, err
	}
	gone, err := r.goneBuilds(ctx, tags)
	return slices.DeleteFunc(tags, func(t tag) bool { return gone[t.Build] }), err
}

// goneBuilds returns the IDs of those of the tags' builds whose snapshots have been removed.
func (r request) goneBuilds(ctx context.Context, tags []tag) (map[string]bool, error) {
	snapshots, err := r.host.Snapshots(ctx)
	gone := map[string]bool{}
	for _, t := range tags {
		gone[t.Build] = true
	}
	for _, snapshot := range snapshots {
		delete(gone, strings.TrimPrefix(snapshot.Name, buildPrefix))
	}
	return gone, err
}

// retag drops the tags for which isDropped is true, and adds others. It then removes each build and each template
// that this has left without a tag.
func (r request) retag(ctx context.Context, isDropped func(tag) bool, added ...tag) error {
	tags, err := r.server.catalog.tags(r.project)
	if err != nil {
		return err
	}
	gone, err := r.goneBuilds(ctx, tags)
	if err != nil {
		return err
	}
	before, after, err := r.server.catalog.change(ctx, r.project, func(tags []tag) ([]tag, error) {
		tags = append(slices.DeleteFunc(tags, func(t tag) bool { return gone[t.Build] || isDropped(t) }), added...)
		if len(tags) > maxTags {
			return nil, errTooManyTags
		}
		return tags, nil
	})
	for _, old := range before { // the tags have changed, so what can't be removed is only left for `waxvm snapshot rm` or `waxvm image rm`
		if !slices.ContainsFunc(after, func(t tag) bool { return t.Build == old.Build }) {
			_ = r.removeSnapshot(context.WithoutCancel(ctx), buildPrefix+old.Build)
		}
		if !slices.ContainsFunc(after, func(t tag) bool { return t.Template == old.Template }) {
			r.removeLeftovers(ctx, old.Template)
		}
	}
	return err
}

// removeLeftovers removes the image and the cache of a template's last build, if it has them. No sandbox needs either.
func (r request) removeLeftovers(ctx context.Context, template string) {
	_ = r.host.Images().Remove(imageOf(template))
	_ = r.host.RemoveSnapshot(context.WithoutCancel(ctx), imagebuild.CacheSnapshot(imageOf(template)))
}

// assign gives tags to the build of a tag, and takes them from the template's other builds.
func (r request) assign(ctx context.Context, to tag, names []string) error {
	var added []tag
	for _, name := range names {
		added = append(added, tag{to.Template, name, to.Build, time.Now(), to.commands})
	}
	return r.retag(ctx, func(t tag) bool { return t.Template == to.Template && slices.Contains(names, t.Name) }, added...)
}

func errNotBuilt(name string) error {
	return wire.Errorf(http.StatusNotFound, "the template %.260q was not found among those that were built, and only those have tags", name)
}

type assignOptions struct {
	Target string
	Tags   []string
}

func assignTags(r request, options assignOptions) (reply, error) {
	names, err := checkNames("tag", options.Tags...)
	if err != nil {
		return reply{}, err
	}
	target, _, err := r.findTag(r.Context(), options.Target)
	if errors.Is(err, fs.ErrNotExist) {
		return reply{}, errNotBuilt(options.Target)
	} else if err != nil {
		return reply{}, err
	}
	return reply{http.StatusCreated, map[string]any{"buildID": target.Build, "tags": append([]string{}, names...)}}, r.assign(r.Context(), target, names)
}

type untagOptions struct {
	Name string
	Tags []string
}

func removeTags(r request, options untagOptions) (reply, error) {
	names, err := checkNames("tag", options.Tags...)
	if err != nil {
		return reply{}, err
	}
	tags, err := r.tagsOf(r.Context(), options.Name)
	if err != nil || len(tags) == 0 {
		return reply{}, cmp.Or(err, errNotBuilt(options.Name))
	}
	return noContent, r.retag(r.Context(), func(t tag) bool { return t.Template == tags[0].Template && slices.Contains(names, t.Name) })
}

func listTags(r request) (reply, error) {
	if r.PathValue("part") != "tags" { // a pattern that said so would conflict with that of aliases
		return refuse(r)
	}
	tags, err := r.tagsOf(r.Context(), r.PathValue("name"))
	if err != nil || len(tags) == 0 {
		return reply{}, cmp.Or(err, errNotBuilt(r.PathValue("name")))
	}
	var list []map[string]any
	for _, t := range tags {
		list = append(list, map[string]any{"tag": t.Name, "buildID": t.Build, "createdAt": t.Assigned.UTC()})
	}
	return reply{http.StatusOK, list}, nil
}
