// Package everysession walks all of a host's sessions, as only its operator can.
package everysession

import (
	"context"
	"errors"
	"io/fs"

	"github.com/waxvm/waxvm/host"
)

// Visit calls visit for each session of each project. A project that can't be listed doesn't stop the others.
func Visit(ctx context.Context, h *host.Host, visit func(in *host.Host, project string, info host.Info)) error {
	projects, all := h.Projects(ctx)
	for _, project := range projects {
		var sessions []host.Info
		in, err := h.InProject(ctx, project.Name)
		if err == nil {
			sessions, err = in.List(ctx)
		}
		for _, info := range sessions {
			visit(in, project.Name, info)
		}
		if !errors.Is(err, fs.ErrNotExist) { // it has just been removed
			all = errors.Join(all, err)
		}
	}
	return all
}
