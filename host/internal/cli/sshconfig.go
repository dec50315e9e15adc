package cli

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unicode"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host/internal/sshserver"
)

// sshDomain follows a session's name in the host name that SSH clients use.
const sshDomain = ".waxvm"

func sshConfigCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ssh-config",
		Short: "Print the SSH settings for scp, rsync, git and editors",
		Long: `Ssh-config prints a block for OpenSSH's configuration. With that block, ssh,
scp, rsync, git and editors reach each session as NAME.waxvm, including sessions
that you create later.

Save the block in ~/.ssh/waxvm.conf, and make "Include waxvm.conf" the first
line of ~/.ssh/config. It must come before any "Host *", because ssh uses the
first value that it finds for a setting.

The block has the path of this program, and the present WAXVM_DIR, WAXVM_JAIL,
WAXVM_PROJECT, WAXVM_HOST and WAXVM_CA. It never holds a key, so for a host on
the network, ssh needs WAXVM_KEY in its environment.`,
		Example: `  waxvm ssh-config >~/.ssh/waxvm.conf
  ssh dev.waxvm
  rsync -a app/ dev.waxvm:app/`,
		Args: noArguments,
		RunE: func(cmd *cobra.Command, _ []string) error {
			settings, err := sshSettings(sshserver.DefaultUser)
			if err != nil {
				return err
			}
			// A shell reads the host name, in single quotes. So the block leaves out names that could end those quotes.
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Host *%s \"!*'*\"\n  %s\n", sshDomain, strings.Join(settings, "\n  "))
			return err
		},
	}
}

// sshSettings returns the lines of OpenSSH's configuration that lead to a session, as a user.
func sshSettings(user string) ([]string, error) {
	if runtime.GOOS == "windows" { // the settings rely on a Unix shell's quoting, and on /usr/bin/env
		return nil, errors.New("ssh and ssh-config don't work on Windows; run them in WSL, or use: waxvm exec NAME -t -- sh")
	}
	proxy, err := sshProxyArguments()
	if err != nil {
		return nil, err
	}
	command, err := proxyCommand(proxy)
	return []string{
		"ProxyCommand " + command,
		"User " + user,
		"ForwardAgent no",
		"ForwardX11 no",
		"CanonicalizeHostname no",
		// The server's key proves nothing, so it is neither checked nor stored.
		"StrictHostKeyChecking no",
		"UserKnownHostsFile /dev/null",
		// Knowing the key keeps ssh from warning about it. OpenSSH has had this setting since 8.5.
		"KnownHostsCommand /usr/bin/env echo * " + sshserver.PublicKey(),
	}, err
}

// sshProxyArguments returns the command that serves the sessions that this process sees. It names what the
// environment has set, because an editor may not have the same environment.
func sshProxyArguments() ([]string, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	args := []string{self, "ssh-proxy"}
	settings := [][2]string{{"host", os.Getenv("WAXVM_HOST")}, {"ca", os.Getenv("WAXVM_CA")}}
	if !isRemote() {
		dir := os.Getenv("WAXVM_DIR")
		if xdg := os.Getenv("XDG_STATE_HOME"); dir == "" && filepath.IsAbs(xdg) {
			dir = filepath.Join(xdg, "waxvm")
		}
		settings = [][2]string{{"dir", dir}, {"jail", os.Getenv("WAXVM_JAIL")}}
	}
	for _, setting := range append(settings, [2]string{"project", os.Getenv("WAXVM_PROJECT")}) {
		flag, value := setting[0], setting[1]
		if value == "" {
			continue
		}
		if flag == "dir" || flag == "ca" {
			if value, err = filepath.Abs(value); err != nil {
				return nil, err
			}
		}
		args = append(args, "--"+flag, value)
	}
	return args, nil
}

// proxyCommand returns a ProxyCommand that runs args with the host's name. Ssh expands each % in it, and then
// has the user's shell run it. Backslashes go outside the quotes, where ssh, sh and fish agree on their meaning.
func proxyCommand(args []string) (string, error) {
	escape := strings.NewReplacer(`%`, `%%`, `'`, `'\''`, `\`, `'\\'`)
	var words []string
	for _, arg := range args {
		if strings.ContainsFunc(arg, unicode.IsControl) {
			return "", fmt.Errorf("ssh's configuration can't hold %q; use a path without control characters", arg)
		}
		word := escape.Replace(arg)
		if !needsNoQuotes.MatchString(arg) {
			word = "'" + word + "'"
		}
		words = append(words, word)
	}
	return strings.Join(words, " ") + " -- '%h'", nil
}
