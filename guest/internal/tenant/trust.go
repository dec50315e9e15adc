//go:build linux

package tenant

import (
	"cmp"
	"errors"
	"os"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These are the places, besides wire.TrustBundle, where distributions keep trusted certificates.
var (
	otherBundles = []string{"/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}
	// A distribution's tools rebuild its bundles from these directories. The first directory is always
	// created, in case its tool is installed later.
	anchorDirs = []string{"/usr/local/share/ca-certificates", "/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors", "/etc/ca-certificates/trust-source/anchors"}
)

// hashedName is where OpenSSL looks for a certificate whose subject is "CN=waxvm gateway".
const hashedName = "/etc/ssl/certs/4dc6c260.0"

// sudoKeepEnv makes sudo pass on the variables that name the gateway's CA.
const sudoKeepEnv = `Defaults env_keep += "SSL_CERT_FILE REQUESTS_CA_BUNDLE NODE_EXTRA_CA_CERTS JAVA_TOOL_OPTIONS"` + "\n"

// trust adds a PEM certificate to the tenant's trust stores. It does nothing if authority is empty.
func trust(authority string) error {
	if authority == "" {
		return nil
	}
	var errs []error
	alone := func(string) string { return authority }
	added := func(old string) string {
		if strings.Contains(old, authority) {
			return old
		}
		return strings.TrimLeft(strings.TrimSuffix(old, "\n")+"\n"+authority, "\n")
	}
	var others string // another bundle's contents, to start wire.TrustBundle from if that is missing
	for _, bundle := range otherBundles {
		if exists(bundle) {
			errs = append(errs, editFile(bundle, func(old string) string {
				others = added(old)
				return others
			}))
		}
	}
	for i, dir := range anchorDirs {
		if i == 0 || exists(dir) {
			errs = append(errs, editFile(dir+"/waxvm-gateway.crt", alone))
		}
	}
	if exists("/etc/sudoers.d") {
		const file = "/etc/sudoers.d/waxvm-gateway"
		if info, err := os.Stat(file); err != nil || info.Size() == 0 { // a full disk leaves the file empty
			errs = append(errs, editFile(file, func(string) string { return sudoKeepEnv }), os.Chmod(file, 0o440))
		}
	}
	return errors.Join(append(errs,
		editFile(wire.TrustBundle, func(old string) string { return added(cmp.Or(old, others)) }),
		editFile(hashedName, alone))...)
}
