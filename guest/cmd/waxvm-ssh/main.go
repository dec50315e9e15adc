//go:build linux

// Waxvm-ssh does the part of an SSH server's work that has to happen in the guest: it starts the user's shell,
// or serves SFTP. It also reads a session's files for an image. It runs as an ordinary call,
// with no more rights than that call's user. Package protocol describes its arguments.
package main

import (
	"errors"
	"fmt"
	"os"

	"github.com/waxvm/waxvm/guest/internal/rootarchive"
	"github.com/waxvm/waxvm/guest/internal/sftpserver"
	"github.com/waxvm/waxvm/guest/internal/sshlogin"
	"github.com/waxvm/waxvm/proto/protocol"
)

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, "waxvm:", err)
		os.Exit(255) // as ssh does when it fails
	}
}

func run(args []string) error {
	switch {
	case len(args) == 2 && args[0] == protocol.SSHShell:
		return sshlogin.Shell(args[1])
	case len(args) == 3 && args[0] == protocol.SSHExec:
		return sshlogin.Exec(args[1], args[2])
	case len(args) == 3 && args[0] == sshlogin.AfterProfileMode:
		return sshlogin.AfterProfile(args[1], args[2])
	case len(args) == 1 && args[0] == protocol.SSHSFTP:
		// Scp sends ~/name as a relative path, so relative paths have to start at home.
		sshlogin.EnterHome()
		return sftpserver.Serve(os.Stdin, os.Stdout)
	case len(args) == 1 && args[0] == protocol.ArchiveMode:
		return rootarchive.Write(os.Stdout, os.Stderr)
	}
	return errors.New("the guest's SSH program doesn't know this request; put the session to sleep, and try again")
}
