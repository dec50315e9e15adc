//go:build linux

package tenant

import (
	"cmp"
	"errors"
	"os"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/truststore"
	"github.com/waxvm/waxvm/guest/internal/wire"
)

// A distribution's tools rebuild its bundles from anchorFile's directory, or from one of these.
var otherAnchorDirs = []string{"/etc/pki/ca-trust/source/anchors", "/etc/pki/trust/anchors", "/etc/ca-certificates/trust-source/anchors"}

const (
	// anchorFile holds the gateway's CA alone. Settings on the disk name it, since it outlasts the rules.
	anchorFile = "/usr/local/share/ca-certificates/waxvm-gateway.crt"
	// hashedName is where OpenSSL looks for a certificate whose subject is "CN=waxvm gateway".
	hashedName = "/etc/ssl/certs/4dc6c260.0"

	pipFile, pipSettings = "/etc/xdg/pip/pip.conf", "[global]\ncert = " + wire.TrustBundle + "\n"
	environmentFile      = "/etc/environment" // PAM reads it
)

// trust makes the tenant's programs trust a PEM certificate. It does nothing if authority is empty.
// It writes a program's settings even if that program is missing, in case it is installed later.
// [Revert] must know of every file that it changes.
func trust(authority string) error {
	if authority == "" {
		return nil
	}
	certificate, err := truststore.Parse(authority)
	if err != nil {
		return err
	}
	return errors.Join(
		addToSystemStore(authority),
		spreadVariables(),
		writeIfEmpty(pipFile, pipSettings),
		trustInBrowsers(certificate),
		trustInInstalledJava(certificate))
}

// trustSharedCA calls trust with the CA that the init has shared, if there is one.
func trustSharedCA() error {
	authority, err := readSmallFile(wire.Shared + wire.AuthorityFile)
	return cmp.Or(err, trust(string(authority)))
}

func addToSystemStore(authority string) error {
	errs := []error{writeFile(anchorFile, authority), writeFile(hashedName, authority)}
	var others string // another bundle's contents, to start wire.TrustBundle from if that is missing
	for _, bundle := range wire.OtherTrustBundles {
		if exists(bundle) {
			errs = append(errs, editFile(bundle, func(old string) string {
				others = withText(old, authority)
				return others
			}))
		}
	}
	for _, dir := range otherAnchorDirs {
		if exists(dir) {
			errs = append(errs, writeFile(path.Join(dir, path.Base(anchorFile)), authority))
		}
	}
	return errors.Join(append(errs, editFile(wire.TrustBundle, func(old string) string { return withText(cmp.Or(old, others), authority) }))...)
}

// withText returns old with whole lines of text at its end, unless it has them already.
func withText(old, text string) string {
	if strings.Contains(old, text) {
		return old
	}
	return appendLines(old, text)
}

func appendLines(old, lines string) string {
	if old != "" && !strings.HasSuffix(old, "\n") {
		old += "\n"
	}
	return old + lines
}

// writeIfEmpty writes a file of settings, unless it has the tenant's own.
func writeIfEmpty(name, text string) error {
	return editFile(name, func(old string) string { return cmp.Or(old, text) })
}

// spreadVariables gives the variables of trust to the processes that don't inherit them from a call: those that sudo,
// su, cron, sshd or systemd start, and login shells.
func spreadVariables() error {
	variables := wire.TrustVariables(anchorFile)
	var names []string
	var profile strings.Builder
	for _, variable := range variables {
		name, value, _ := strings.Cut(variable, "=")
		names = append(names, name)
		profile.WriteString("export " + name + `="${` + name + "-" + value + "}\"\n")
	}
	const sudoers = "/etc/sudoers.d/waxvm-gateway"
	err := writeFile(sudoers, `Defaults env_keep += "`+strings.Join(names, " ")+"\"\n")
	if info, statErr := os.Stat(sudoers); statErr == nil && info.Mode() != 0o440 {
		err = errors.Join(err, os.Chmod(sudoers, 0o440))
	}
	return errors.Join(err,
		writeFile("/etc/profile.d/waxvm-gateway.sh", profile.String()),
		editFile(environmentFile, func(old string) string { return withDefaults(old, variables) }),
		setSystemdVariables(variables))
}

// withDefaults adds to the text of /etc/environment each variable that the text doesn't set.
func withDefaults(text string, variables []string) string {
	isSet := map[string]bool{}
	for line := range strings.Lines(text) {
		name, _, _ := strings.Cut(strings.TrimPrefix(strings.TrimSpace(line), "export "), "=")
		isSet[name] = true
	}
	for _, variable := range variables {
		if name, _, _ := strings.Cut(variable, "="); !isSet[name] {
			text = appendLines(text, variable+"\n")
		}
	}
	return text
}

// setSystemdVariables sets variables for systemd's units. If systemd is running without them, it is told to reload.
func setSystemdVariables(variables []string) error {
	settings, changed := "[Manager]\nDefaultEnvironment="+strings.Join(variables, " ")+"\n", false
	err := editFile("/etc/systemd/system.conf.d/waxvm-gateway.conf", func(old string) string {
		changed = old != settings
		return settings
	})
	if pid1, _ := os.Readlink("/proc/1/exe"); err == nil && changed && path.Base(pid1) == "systemd" {
		return unix.Kill(1, unix.SIGHUP)
	}
	return err
}
