//go:build linux

package ociruntime

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/truststore"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A change gives a variable a new value, in each process of a container in which it has the old one.
type change struct{ Name, Old, New string }

func apply(changes []change, env []string) []string {
	for _, c := range changes {
		if lookUp(env, c.Name) == c.Old {
			env = slices.DeleteFunc(env, func(entry string) bool { return strings.HasPrefix(entry, c.Name+"=") })
			env = append(env, c.Name+"="+c.New)
		}
	}
	return env
}

func lookUp(env []string, name string) string {
	for _, entry := range slices.Backward(env) {
		if value, found := strings.CutPrefix(entry, name+"="); found {
			return value
		}
	}
	return ""
}

// toolVariables name a list of CAs for programs that otherwise read only the system's, which is left as it is.
var toolVariables = []string{"CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO"}

// An overrides collects files for a container's mountPoint, and the changes that point variables to them.
type overrides struct {
	env     []string
	read    func(name string) []byte // returns the container's own file, or nil
	files   map[string][]byte
	changes []change
}

// trust returns the files and the changes with which a container trusts a PEM certificate, beside all that it trusted before.
func trust(authority string, env []string, read func(name string) []byte) (map[string][]byte, []change) {
	o := overrides{env: env, read: read, files: map[string][]byte{}}
	system := o.readFirst(append([]string{wire.TrustBundle}, wire.OtherTrustBundles...))
	for _, variable := range wire.TrustVariables("") {
		if name, value, _ := strings.Cut(variable, "="); value == wire.TrustBundle {
			o.extend(name, system, authority)
		} else {
			o.extend(name, nil, authority) // the program adds this file to its own list
		}
	}
	for _, name := range toolVariables {
		o.extend(name, system, authority)
	}
	bundle := o.add(withText(system, authority))
	o.extend("APT_CONFIG", nil, fmt.Sprintf("Acquire::https::CAInfo %q;\n", bundle))
	o.extend("SYSTEM_WGETRC", read("/etc/wgetrc"), "ca_certificate = "+bundle+"\n")
	o.extendJava(authority)
	return o.files, o.changes
}

// extend points a variable to a copy of the file that it names, with text added. If the variable is not set, the copy starts
// from usual. A variable that names something else, such as a file that is yet to be written, is left alone.
func (o *overrides) extend(name string, usual []byte, text string) {
	old := lookUp(o.env, name)
	if old != "" {
		if usual = o.read(old); usual == nil {
			return
		}
	}
	o.changes = append(o.changes, change{name, old, o.add(withText(usual, text))})
}

// extendJava points Java to a copy of the image's trust store, if it has one. The container's own options come later, and win.
func (o *overrides) extendJava(authority string) {
	const name = "JAVA_TOOL_OPTIONS"
	home := lookUp(o.env, "JAVA_HOME")
	store := o.readFirst([]string{home + "/lib/security/cacerts", home + "/jre/lib/security/cacerts", "/etc/ssl/certs/java/cacerts", "/etc/pki/java/cacerts"})
	certificate, err := truststore.Parse(authority)
	if store == nil || err != nil {
		return
	}
	if store, err = certificate.AddToJava(store); err == nil { // it fails for a store with a password of its own
		old := lookUp(o.env, name)
		o.changes = append(o.changes, change{name, old, strings.TrimSpace("-Djavax.net.ssl.trustStore=" + o.add(store) + " " + old)})
	}
}

// add returns the container's path for a file with these contents. Equal contents share a file.
func (o *overrides) add(contents []byte) string {
	name := fmt.Sprintf("%.8x", sha256.Sum256(contents))
	o.files[name] = contents
	return mountPoint + "/" + name
}

func (o *overrides) readFirst(names []string) []byte {
	for _, name := range names {
		if contents := o.read(name); len(contents) > 0 {
			return contents
		}
	}
	return nil
}

func withText(contents []byte, text string) []byte {
	return slices.Concat(contents, []byte("\n"+text))
}
