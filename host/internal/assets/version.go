package assets

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"regexp"
	"runtime/debug"
)

// Module is the path of waxvm's Go module.
const Module = "github.com/waxvm/waxvm"

// version is set by the Makefile.
var version string

// Unknown is the version of a build that recorded none.
const Unknown = "unknown"

// Version returns the version of the waxvm in this program.
func Version() string {
	if m := linkedModule(); m.Replace == nil && m.Version != "(devel)" {
		return cmp.Or(version, m.Version, Unknown)
	}
	return cmp.Or(version, Unknown)
}

// Published returns the module version of the waxvm in this program, if the go command downloaded it. Otherwise it returns "".
func Published() string {
	if m := linkedModule(); m.Sum != "" {
		return m.Version
	}
	return ""
}

func linkedModule() debug.Module {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(info.Deps, &info.Main) {
			if m.Path == Module {
				return *m
			}
		}
	}
	return debug.Module{}
}

// setupCommand returns the command that installs the assets. Someone who embeds the library may have no waxvm program,
// so where possible it adds a `go run` command for the same version.
func setupCommand() string {
	if published := Published(); published != "" {
		return fmt.Sprintf("`waxvm setup` (`go run %s/host/cmd/waxvm@%s setup`)", Module, published)
	}
	return "`waxvm setup`"
}

// A Stamp says which build some assets come from.
type Stamp struct{ Version, Arch string }

var stampSyntax = regexp.MustCompile(`^([!-~]{1,128}) ([a-z0-9]{1,16})\n$`)

// Stamp returns the assets' stamp. If they have no label, as when they were gathered by hand,
// the version is [Unknown] and the architecture is empty.
func (d Dir) Stamp() Stamp {
	stamp, _ := readStamp(d.Path(Label))
	return stamp
}

func readStamp(path string) (Stamp, error) {
	stamp := Stamp{Version: Unknown}
	err := inspect("label", path, func(file *os.File, _ fs.FileInfo) error {
		text, _ := io.ReadAll(io.LimitReader(file, 256))
		match := stampSyntax.FindStringSubmatch(string(text))
		if match == nil {
			return errors.New("is not a version and an architecture")
		}
		stamp = Stamp{match[1], match[2]}
		return nil
	})
	return stamp, err
}

func checkLabel(path string) error {
	_, err := readStamp(path)
	return err
}

// CheckVersion returns an error if the assets are known to be of another version than this program.
// Callers should only warn of it. A host works with every older init, except for the features that the init lacks.
func (d Dir) CheckVersion() error { return d.checkVersion(Version()) }

func (d Dir) checkVersion(ours string) error {
	if theirs := d.Stamp().Version; ours != Unknown && theirs != Unknown && revision(ours) != revision(theirs) {
		return fmt.Errorf("the assets in %s are those of waxvm %s, but this is %s; %s", d, theirs, ours, setupHint)
	}
	return nil
}

var commitSyntax = regexp.MustCompile(`(?:^|-g?)([0-9a-f]{7})[0-9a-f]*$`)

// revision returns the short commit hash in the version of an untagged build, and any other version unchanged.
// git describe and the go command give the same commit different versions.
func revision(version string) string {
	if match := commitSyntax.FindStringSubmatch(version); match != nil {
		return match[1]
	}
	return version
}
