//go:build linux

package tenant

import (
	"cmp"
	"os"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// saveShell prints the directory and environment that it has inherited from a shell. Unlike a shell's
// builtins, it prints them byte for byte, and in the same form for every shell.
func saveShell() int {
	dir, _ := os.Getwd() // fails if the directory has been removed
	if wire.Write(os.Stdout, append([]string{cmp.Or(dir, os.Getenv("PWD"))}, os.Environ()...)...) != nil {
		return 1
	}
	return 0
}
