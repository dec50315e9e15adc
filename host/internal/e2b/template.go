package e2b

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/e2b/wire"
	"github.com/waxvm/waxvm/proto/protocol"
)

// The templates that the SDKs ask for by default.
const (
	baseTemplate        = "base"
	interpreterTemplate = "code-interpreter-v1"
	desktopTemplate     = "desktop"
)

// stockImages names the project's image for each of those. If the project lacks it, it comes from the stock recipe of that name.
var stockImages = map[string]string{baseTemplate: "e2b-base", interpreterTemplate: "e2b-code-interpreter", desktopTemplate: "e2b-desktop"}

// stockWait is how long a create waits for a stock image to be built. The SDKs give up after a minute.
const stockWait = 30 * time.Second

// templateName leaves out the tag that means the same as none.
func templateName(template string) string { return strings.TrimSuffix(template, ":default") }

func errNoTemplate(name string) error {
	return wire.Errorf(http.StatusNotFound, "the template %.260q was not found; give the name of one of the project's templates, snapshots or images, or %s, %s or %s",
		name, baseTemplate, interpreterTemplate, desktopTemplate)
}

// template returns the start of a spec. That names the snapshot of a template that was built with the name,
// or else a snapshot that has the name, or else an image.
func (r request) template(ctx context.Context, name string) (host.Spec, host.Snapshot, error) {
	if _, snapshot, err := r.findTag(ctx, name); !errors.Is(err, fs.ErrNotExist) {
		return host.Spec{From: snapshot.Name}, snapshot, err
	}
	if protocol.CheckName("template", name) != nil {
		return host.Spec{}, host.Snapshot{}, errNoTemplate(name)
	}
	snapshot, err := r.host.Snapshot(ctx, name)
	if errors.Is(err, fs.ErrNotExist) {
		return host.Spec{Image: cmp.Or(stockImages[name], name)}, snapshot, nil
	}
	return host.Spec{From: name}, snapshot, err
}

func isStock(image string) bool {
	return slices.Contains(slices.Collect(maps.Values(stockImages)), image)
}

// createFromTemplate creates a session, after building its stock image if need be.
func (r request) createFromTemplate(name string, spec host.Spec) (*host.Session, error) {
	ctx := context.WithoutCancel(r.Context()) // so that the caller always learns of a session that it must remove
	session, err := r.host.Create(ctx, name, spec)
	if !errors.Is(err, fs.ErrNotExist) || !isStock(spec.Image) {
		return session, err
	}
	building, cancel := context.WithTimeout(r.Context(), stockWait) // the build itself goes on
	defer cancel()
	if _, err := r.host.Images().AddStock(building, spec.Image, "stock:"+spec.Image); errors.Is(err, context.DeadlineExceeded) {
		r.response.Header().Set("Should-Retry", "false")
		return nil, wire.Errorf(http.StatusServiceUnavailable, "the host is building stock:%s, which takes some minutes, and happens once; try again then", spec.Image)
	} else if err != nil {
		return nil, err
	}
	return r.host.Create(ctx, name, spec)
}

func findTemplate(r request) (reply, error) {
	name := templateName(r.PathValue("name"))
	found := reply{http.StatusOK, map[string]any{"templateID": name, "public": false}}
	if tags, err := r.tagsOf(r.Context(), name); err != nil || len(tags) > 0 { // it need not have the default tag
		return found, err
	}
	spec, _, err := r.template(r.Context(), name)
	if err == nil && spec.From == "" && !isStock(spec.Image) {
		if _, err = r.host.Images().Get(r.Context(), name); errors.Is(err, fs.ErrNotExist) {
			err = errNoTemplate(name)
		}
	}
	return found, err
}

// removeTemplate removes all the builds of a template, or else a snapshot.
func removeTemplate(r request) (reply, error) {
	name := templateName(r.PathValue("name"))
	if tags, err := r.tagsOf(r.Context(), name); err != nil {
		return reply{}, err
	} else if len(tags) > 0 {
		return noContent, r.retag(r.Context(), func(t tag) bool { return t.Template == tags[0].Template })
	}
	r.removeLeftovers(r.Context(), name) // of builds that have failed
	err := r.removeSnapshot(r.Context(), name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrInvalid) {
		if _, err = findTemplate(r); err == nil {
			err = wire.Errorf(http.StatusBadRequest, "%s is an image or a tag; remove an image with `waxvm image rm`, and a tag with remove_tags", name)
		}
	}
	return noContent, err
}
