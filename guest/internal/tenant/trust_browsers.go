//go:build linux

package tenant

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/truststore"
)

// chromiumDirs hold the policies of Chromium, Google Chrome, Chrome for Testing and Edge.
var chromiumDirs = []string{"/etc/chromium", "/etc/opt/chrome", "/etc/opt/chrome_for_testing", "/etc/opt/edge"}

// Chromium's headless shell, which Playwright and Puppeteer run, reads no policies. Like older versions of Chromium,
// it trusts what the user's NSS database does. nssModule makes that database include the one in nssDir, so the
// user's own certificates stay as they are.
const (
	nssDir    = "/usr/local/share/waxvm/nssdb"
	nssModule = "library=libsoftokn3.so\nname=waxvm gateway\n" +
		"parameters=configdir='sql:" + nssDir + "' dbTokenDescription='waxvm gateway' flags=readOnly,noKeyDB\n"
)

const (
	firefoxFile     = "/etc/firefox/policies/policies.json"
	firefoxPolicies = `{"policies": {"Certificates": {"Install": ["` + anchorFile + "\"]}}}\n"
)

func trustInBrowsers(certificate truststore.Certificate) error {
	database, err := certificate.NSSDatabase()
	if err != nil {
		return err
	}
	errs := []error{writeFile(nssDir+"/cert9.db", string(database)), addNSSModule("/etc/skel"), addNSSModuleForUsers()}
	for _, dir := range chromiumDirs {
		errs = append(errs, writeFile(dir+"/policies/managed/waxvm-gateway.json", `{"CACertificates": ["`+certificate.Base64()+"\"]}\n"))
	}
	// Firefox reads only one file of policies, and this one would hide any that came with it.
	if own, _ := filepath.Glob("/usr/lib*/firefox*/distribution/policies.json"); len(own) == 0 {
		errs = append(errs, writeIfEmpty(firefoxFile, firefoxPolicies))
	}
	return errors.Join(errs...)
}

// addNSSModuleForUsers calls addNSSModule for root and for each person. It leaves out the accounts of servers, whose
// homes may be data directories.
func addNSSModuleForUsers() error {
	const firstPerson, maxUsers = 1000, 256
	passwd, _ := readSmallFile(passwdFile) // other code reports a broken file
	users, _ := user.ParsePasswdFilter(bytes.NewReader(passwd), func(u user.User) bool {
		return u.Uid == 0 || u.Uid >= firstPerson || strings.HasPrefix(u.Home, "/home/")
	})
	var errs []error
	for _, u := range users[:min(len(users), maxUsers)] {
		if info, err := os.Stat(u.Home); err != nil || info.Sys().(*syscall.Stat_t).Uid != uint32(u.Uid) {
			continue
		}
		// The user gets to own the files, and can't lead root to another file with a link. These calls affect only
		// this thread, and can't fail for an ID that owns a file.
		_, _ = unix.Setfsgid(u.Gid), unix.Setfsuid(u.Uid)
		errs = append(errs, addNSSModule(u.Home))
		_, _ = unix.Setfsuid(0), unix.Setfsgid(0)
	}
	return errors.Join(errs...)
}

// addNSSModule lists nssModule in the NSS database of a home directory. Every version of Chromium uses the first
// place if it exists. Newer versions otherwise use the second, whose certificates must not be hidden.
func addNSSModule(home string) error {
	dir := home + "/.pki/nssdb"
	if newer := home + "/.local/share/pki/nssdb"; !exists(dir) && exists(newer) {
		dir = newer
	}
	_ = os.MkdirAll(dir, 0o700) // the database can hold private keys; if this fails, so does editFile
	return editFile(dir+"/pkcs11.txt", func(old string) string {
		if strings.Contains(old, "sql:"+nssDir) {
			return old
		}
		return appendLines(old, "\n"+nssModule+"\n") // an empty line separates modules
	})
}
