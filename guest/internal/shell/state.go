//go:build linux

package shell

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	pb "github.com/waxvm/waxvm/proto/waxvm/v1"
)

// maxSaved limits the bytes of a shell's exported variables, and separately of its definitions.
const maxSaved = 256 << 10

const (
	// defaultUmask is the definition of the umask that every program starts with.
	defaultUmask = umaskName + "=umask 0022"
	// profilePathName names a saved definition that is not shell code. It holds the PATH that the profile gave
	// when the shell's own PATH was saved.
	profilePathName = "profile-path"
)

// A state is what the scripts of a shell have changed. It is stored as a waxvm.v1.Command, whose args are the
// definitions. In the stored entries, a token is replaced by the name of its secret between two NULs.
type state struct {
	dir         string
	env         entries // the exported variables
	definitions entries // all else, as listing.go describes
}

func decodeState(stored *pb.Command) state {
	s := state{dir: string(stored.GetDir()), env: decodeEntries(stored.GetEnv()), definitions: decodeEntries(stored.GetArgs())}
	maps.DeleteFunc(s.env, func(name, _ string) bool { return isInternal(name) }) // earlier releases stored some
	return s
}

func (s state) encode(stored *pb.Command) {
	stored.Dir, stored.Env, stored.Args = []byte(s.dir), s.env.encode(), s.definitions.encode()
}

// tokens maps the name of each of the session's secrets to its token.
type tokens map[string]string

// withTokens puts the current tokens into a decoded state. The token of a secret that has been removed is empty.
func (s state) withTokens(current tokens) state {
	for _, all := range []entries{s.env, s.definitions} {
		for name, entry := range all {
			parts := strings.Split(entry, "\x00")
			for i := 1; i < len(parts); i += 2 {
				parts[i] = current[parts[i]]
			}
			all[name] = strings.Join(parts, "")
		}
	}
	return s
}

// hideTokens returns a replacer that turns tokens into their stored form.
func hideTokens(sets ...tokens) *strings.Replacer {
	var pairs []string
	for _, set := range sets {
		for name, token := range set {
			pairs = append(pairs, token, "\x00"+name+"\x00")
		}
	}
	return strings.NewReplacer(pairs...)
}

// entries maps each name to its entry. An entry is NAME=value, or a bare NAME for something that has been unset.
type entries map[string]string

func nameOf(entry string) string {
	name, _, _ := strings.Cut(entry, "=")
	return name
}

// byName keeps the last entry of each name.
func byName(list []string) entries {
	all := entries{}
	for _, entry := range list {
		all[nameOf(entry)] = entry
	}
	return all
}

func decodeEntries(stored [][]byte) entries {
	all := entries{}
	for _, entry := range stored {
		all[nameOf(string(entry))] = string(entry)
	}
	return all
}

func (e entries) encode() (stored [][]byte) {
	for _, entry := range e.list() {
		stored = append(stored, []byte(entry))
	}
	return stored
}

func (e entries) list() []string { return slices.Sorted(maps.Values(e)) }

func (e entries) value(name string) (value string, isSet bool) {
	_, value, isSet = strings.Cut(e[name], "=")
	return value, isSet
}

// apply stores changed entries, after passing their values through hide. It returns the names of those that it
// skipped, because they are too long or would take the total over limit.
func (e entries) apply(changes []string, limit int, hide *strings.Replacer) (skipped []string) {
	size := 0
	for _, entry := range e {
		size += len(entry)
	}
	growth := func(entry string) int { return len(entry) - len(e[nameOf(entry)]) }
	// The smallest changes go first, so that as many as possible fit.
	slices.SortFunc(changes, func(a, b string) int { return cmp.Or(growth(a)-growth(b), strings.Compare(a, b)) })
	for _, entry := range changes {
		name := nameOf(entry)
		stored := name + hide.Replace(entry[len(name):])
		if size+growth(stored) > limit || len(entry) > maxEntry || strings.Contains(entry, "\x00") {
			skipped = append(skipped, name)
			continue
		}
		size += growth(stored)
		e[name] = stored
	}
	return skipped
}

// listNames lists the names of variables and definitions for people to read.
func listNames(names []string) string {
	var plain []string
	for _, name := range names {
		plain = append(plain, strings.TrimPrefix(name, variablePrefix))
	}
	slices.Sort(plain)
	return strings.Join(slices.Compact(plain), ", ")
}
