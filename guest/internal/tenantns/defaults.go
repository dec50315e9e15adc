//go:build linux

package tenantns

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// Defaults are the image's settings for every program that the tenant runs.
type Defaults struct {
	Env  []string
	User string
	Dir  string // absolute
}

// apply fills in what e leaves unset.
func (d Defaults) apply(e wire.Exec) wire.Exec {
	e.Env = slices.Concat(d.Env, e.Env)
	e.User = cmp.Or(e.User, d.User)
	// The default directory is created if it is missing. Otherwise a tenant that removed it would break all
	// later calls.
	if d.Dir != "/" && (len(e.Dirs) == 0 || !path.IsAbs(e.Dirs[0])) {
		e.Dirs = append([]string{d.Dir}, e.Dirs...)
		e.MakeDir = true
	}
	return e
}

// SetEnv sets extra variables for every later program. They override the image's variables, and a program's
// own variables override them.
func (n *Namespaces) SetEnv(env []string) { n.env.Store(&env) }

// ImageVariable returns the value that the image gives a variable.
func (n *Namespaces) ImageVariable(name string) (value string) {
	for _, entry := range n.config.Defaults.Env {
		if found, ok := strings.CutPrefix(entry, name+"="); ok {
			value = found
		}
	}
	return value
}
