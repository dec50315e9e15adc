//go:build linux

package tenantns

import (
	"cmp"
	"path"
	"slices"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// Defaults are settings for every program that the tenant runs. The image has some, and the session overrides them.
type Defaults struct {
	Env  []string
	User string
	Dir  string // absolute, or empty in the session's defaults
}

// SetDefaults sets the session's defaults, for every later program and file operation.
func (n *Namespaces) SetDefaults(session Defaults) { n.sessionDefaults.Store(&session) }

// Defaults merges the image's defaults, the variables from SetEnv, and the session's defaults.
func (n *Namespaces) Defaults() Defaults {
	image, session := n.config.Defaults, n.sessionDefaults.Load()
	return Defaults{
		Env:  slices.Concat(image.Env, *n.env.Load(), session.Env),
		User: cmp.Or(session.User, image.User),
		Dir:  cmp.Or(session.Dir, image.Dir),
	}
}

// apply fills in what e leaves unset.
func (d Defaults) apply(e wire.Exec) wire.Exec {
	e.Env = slices.Concat(d.Env, e.Env)
	e.User = cmp.Or(e.User, d.User)
	switch {
	case e.MakeDir:
		e.DirOwner = e.User
	case d.Dir != "/" && (len(e.Dirs) == 0 || !path.IsAbs(e.Dirs[0])):
		// The default directory is created if it is missing. Otherwise a tenant that removed it would break all
		// later calls.
		e.Dirs = append([]string{d.Dir}, e.Dirs...)
		e.MakeDir, e.DirOwner = true, d.User
	}
	return e
}

// SetEnv sets extra variables for every later program. They override the image's variables. The session's
// variables, and a program's own, override them.
func (n *Namespaces) SetEnv(env []string) { n.env.Store(&env) }
