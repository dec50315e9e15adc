//go:build linux

// Package sshlogin replaces a call's process with its user's shell, in the way that sshd starts a shell.
// Its functions return only if that fails.
package sshlogin

import (
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/user"
	"golang.org/x/sys/unix"

	"github.com/waxvm/waxvm/proto/protocol"
)

// Exec has the user's shell run a command. The terminal modes are in the form that package protocol describes.
func Exec(terminalModes, command string) error {
	shell, err := prepare(terminalModes)
	if err != nil {
		return err
	}
	return execShell(shell, path.Base(shell), "-c", command)
}

// Shell starts the user's shell as a login shell.
//
// The /etc/profile of most systems replaces PATH, which would lose the directories that the image or the session
// has put there. If there are any, the login shell only reads its profile, and then runs [AfterProfile].
func Shell(terminalModes string) error {
	shell, err := prepare(terminalModes)
	if err != nil {
		return err
	}
	loginName := "-" + path.Base(shell)
	callPath := os.Getenv("PATH")
	if !slices.ContainsFunc(strings.Split(callPath, ":"), isAdded) {
		return execShell(shell, loginName)
	}
	// In hexadecimal, the arguments need no quoting in any shell.
	return execShell(shell, loginName, "-c", fmt.Sprintf("exec %s %s %x %x", protocol.SSHProgram, AfterProfileMode, shell, callPath))
}

// AfterProfileMode is the first argument with which waxvm-ssh must call [AfterProfile].
const AfterProfileMode = "after-profile"

// AfterProfile puts the call's directories back in PATH, and starts the shell again. Its arguments are in hexadecimal.
func AfterProfile(hexShell, hexCallPath string) error {
	shell, shellErr := hex.DecodeString(hexShell)
	callPath, pathErr := hex.DecodeString(hexCallPath)
	if err := errors.Join(shellErr, pathErr); err != nil {
		return err
	}
	if err := os.Setenv("PATH", mergePaths(string(callPath), os.Getenv("PATH"))); err != nil {
		return err
	}
	return execShell(string(shell), path.Base(string(shell)))
}

// mergePaths returns the call's PATH, preceded by the directories that only the profile has added.
func mergePaths(callPath, profilePath string) string {
	dirs := strings.Split(callPath, ":")
	var before, after []string
	for dir := range strings.SplitSeq(profilePath, ":") {
		switch {
		case slices.Contains(dirs, dir):
		case isAdded(dir):
			before = append(before, dir)
		case dir != "":
			after = append(after, dir)
		}
	}
	return strings.Join(slices.Concat(before, dirs, after), ":")
}

// isAdded reports whether a directory of PATH is other than those that systems have there anyway.
func isAdded(dir string) bool {
	return !slices.Contains([]string{
		"", "/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin", "/usr/local/games", "/usr/games",
	}, dir)
}

// EnterHome changes to the user's home directory, if the user has one and may enter it.
func EnterHome() { _ = os.Chdir(os.Getenv("HOME")) }

// prepare sets up the terminal, the directory and the variables of a login, and returns the user's shell.
func prepare(terminalModes string) (shell string, err error) {
	if shell, err = findShell(); err != nil {
		return "", err
	}
	if dir, _ := unix.Getwd(); dir == "/" { // neither the session nor its image names a directory
		EnterHome()
	}
	if settings, err := unix.IoctlGetTermios(0, unix.TCGETS); err == nil {
		modes, _ := hex.DecodeString(terminalModes) // the host has encoded them
		applyModes(settings, modes)
		terminal, _ := os.Readlink("/proc/self/fd/0") // fails if the tenant has unmounted /proc
		if err := errors.Join(unix.IoctlSetTermios(0, unix.TCSETS, settings), os.Setenv("SSH_TTY", terminal)); err != nil {
			return "", fmt.Errorf("set up the terminal: %w", err)
		}
	}
	return shell, os.Setenv("SHELL", shell)
}

// findShell returns the user's shell from /etc/passwd, or else bash or sh. It passes over a shell that only
// refuses logins, because the operator may run calls as any user.
func findShell() (string, error) {
	// Several names can have one ID, and then the name that the call was given decides.
	accounts, _ := user.ParsePasswdFileFilter("/etc/passwd", func(u user.User) bool { return u.Uid == os.Getuid() })
	named := max(0, slices.IndexFunc(accounts, func(u user.User) bool { return u.Name == os.Getenv("USER") }))
	shells := []string{"/bin/bash", "/usr/bin/bash", "/bin/sh", "/usr/bin/sh"}
	if len(accounts) > 0 {
		shells = slices.Insert(shells, 0, accounts[named].Shell)
	}
	for _, shell := range shells {
		refusesLogins := path.Base(shell) == "nologin" || path.Base(shell) == "false"
		if !refusesLogins && unix.Access(shell, unix.X_OK) == nil {
			return shell, nil
		}
	}
	return "", errors.New("the image has no shell, which ssh needs for a command; use 'waxvm exec', or scp and sftp for files")
}

func execShell(shell string, args ...string) error {
	return fmt.Errorf("start the shell %s: %w", shell, syscall.Exec(shell, args, os.Environ()))
}
