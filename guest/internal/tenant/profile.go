//go:build linux

package tenant

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"os"

	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// checkProfile returns a Failure if the login files have changed since a shell read them.
func checkProfile(profile *wire.Profile, who account) error {
	if profile == nil {
		return nil
	}
	if stamp := profileStamp(cmp.Or(profile.Home, who.home)); stamp != profile.Stamp {
		return &wire.Failure{Step: wire.StepProfile, Message: stamp}
	}
	return nil
}

// profileStamp returns a text that changes whenever the login files do. It is empty if there are none.
func profileStamp(home string) string {
	files := []string{"/etc/profile", "/etc/bash.bashrc"}
	for _, name := range []string{".bash_profile", ".bash_login", ".profile", ".bashrc", ".bash_aliases"} {
		files = append(files, home+"/"+name)
	}
	added, _ := os.ReadDir("/etc/profile.d")
	for _, entry := range added {
		files = append(files, "/etc/profile.d/"+entry.Name())
	}
	hash, found := fnv.New128a(), false
	for _, file := range files {
		var stat unix.Stat_t
		if unix.Stat(file, &stat) == nil {
			fmt.Fprintln(hash, file, stat.Ino, stat.Size, stat.Ctim.Nano())
			found = true
		}
	}
	if !found {
		return ""
	}
	// A usual ~/.profile adds these directories to PATH once they exist.
	return fmt.Sprintf("%x %t %t", hash.Sum(nil), exists(home+"/bin"), exists(home+"/.local/bin"))
}
