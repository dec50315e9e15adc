package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
	"github.com/waxvm/waxvm/host/internal/sshserver"
)

func sshCommand(log *stderrlog.Logger) *cobra.Command {
	return &cobra.Command{
		Use:   "ssh [SSH OPTIONS] [USER@]NAME [COMMAND...]",
		Short: "Log in to a session, or run a command there, with OpenSSH",
		Long: `Ssh runs this machine's ssh against a session, and wakes the session first if
need be. The image needs no sshd, there are no keys to set up, and no port is
opened. It takes ssh's own options, and reads none of ssh's configuration files.

Without a COMMAND, you get the user's login shell. With one, that shell runs it.
The user is the session's, unless you name another. The exit status is the
command's, or 255 if ssh or waxvm failed. For scp, rsync, git and editors, see
'waxvm ssh-config --help'.`,
		Example: `  waxvm ssh dev
  waxvm ssh root@dev 'df -h | grep /$'
  waxvm ssh -t dev top
  waxvm ssh -N -L 8080:localhost:80 dev`,
		DisableFlagParsing:    true,
		DisableFlagsInUseLine: true,
		ValidArgsFunction:     positional(completeSessions),
		RunE: func(cmd *cobra.Command, args []string) error {
			parsed, err := parseSSHArguments(args)
			if err != nil {
				return usageError(cmd, err)
			}
			if parsed.help {
				return cmd.Help()
			}
			log.Quiet = slices.Contains(parsed.options, "-q")
			err = execSSH(cmd, log, parsed)
			if cmd.Context().Err() == nil {
				log.Print(err.Error())
			}
			return &host.ExitError{Result: &host.Result{Outcome: host.Exited, ExitCode: sshserver.StatusFailed}}
		},
	}
}

// execSSH replaces this process with ssh. It returns only if that fails.
func execSSH(cmd *cobra.Command, log *stderrlog.Logger, parsed sshArguments) error {
	settings, err := sshSettings(parsed.user)
	if err != nil {
		return err
	}
	program, err := exec.LookPath("ssh")
	if err != nil {
		return fmt.Errorf("%w; install OpenSSH's client, or use: waxvm exec %s -t -- sh", err, shellQuote(parsed.name))
	}
	// Waking the session here shows progress, and gives plainer errors than ssh would.
	// It also checks the name, which ssh will pass to a shell.
	if err := withAwakeSession(cmd, log, parsed.name, func(context.Context, *host.Session) error { return nil }); err != nil {
		return err
	}
	// Ssh obeys the last -F, but the first value of a setting. So in both cases the user's options win.
	args := append([]string{"ssh", "-F", os.DevNull}, parsed.options...)
	for _, setting := range settings {
		args = append(args, "-o", setting)
	}
	args = slices.Concat(args, []string{"--", parsed.name + sshDomain}, parsed.command)
	return fmt.Errorf("run %s: %w", program, syscall.Exec(program, args, os.Environ()))
}

// sshArguments are the arguments of `waxvm ssh`.
type sshArguments struct {
	options    []string
	user, name string
	command    []string
	help       bool
}

// sshValueOptions are the options of ssh that take a value.
const sshValueOptions = "BDEFIJLOPQRSWbceilmopw"

// parseSSHArguments splits arguments as ssh does. Options may come before and after the session's name, up to a "--".
func parseSSHArguments(args []string) (parsed sshArguments, _ error) {
	var words []string // the destination, and then the command
	for len(args) > 0 && len(words) < 2 {
		arg := args[0]
		args = args[1:]
		switch {
		case arg == "--":
			words, args = append(words, args...), nil
		case arg == "-h" || arg == "--help":
			return sshArguments{help: true}, nil
		case arg == "--quiet":
			parsed.options = append(parsed.options, "-q")
		case strings.HasPrefix(arg, "--"):
			return parsed, fmt.Errorf("unknown flag %q; the options are those of ssh", arg)
		case len(arg) < 2 || arg[0] != '-':
			words = append(words, arg)
		case strings.IndexAny(arg, sshValueOptions) != len(arg)-1: // it takes no value, or includes it
			parsed.options = append(parsed.options, arg)
		case len(args) == 0:
			return parsed, fmt.Errorf("%q needs a value", arg)
		default:
			parsed.options = append(parsed.options, arg, args[0])
			args = args[1:]
		}
	}
	if len(words) == 0 {
		return parsed, errors.New("no NAME given")
	}
	parsed.user, parsed.name, parsed.command = sshserver.DefaultUser, words[0], slices.Concat(words[1:], args)
	if at := strings.LastIndexByte(words[0], '@'); at >= 0 {
		parsed.user, parsed.name = words[0][:at], words[0][at+1:]
	}
	if parsed.user == "" || strings.ContainsAny(parsed.user, " \t\r\n\"'\\#=") {
		return parsed, fmt.Errorf("%q is not a user's name or number", parsed.user)
	}
	return parsed, nil
}
