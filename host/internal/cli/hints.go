package cli

import (
	"fmt"
	"strings"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/stderrlog"
)

// printHints explains the parts of a result whose cause the command's own output does not show.
func (f foregroundCall) printHints(log *stderrlog.Logger) {
	result, args := f.call.Result, f.call.Args
	if result.OOMKills > 0 && result.Outcome != host.OutOfMemory {
		log.Warnf("the guest ran out of memory and killed %d of the command's processes; give it more with --memory", result.OOMKills)
	}
	if result.ShellWarning != "" {
		log.Print(result.ShellWarning)
	}
	warnOfCheckpoints(log, result)
	warnOfDeniedEgress(log, f.session, result)
	looksLikeScript := len(args) == 1 && f.call.Shell == "" && strings.Contains(args[0], " ")
	if result.StartFailure == host.ProgramNotFound && looksLikeScript {
		log.Warnf("no shell is implied; for a script, write: sh -c %s", shellQuote(args[0]))
	}
}

// warnOfDeniedEgress names each host that the guest was denied during a call, and the flag that would allow it.
func warnOfDeniedEgress(log *stderrlog.Logger, session string, result *host.Result) {
	command := ""
	if session != "" {
		command = "waxvm update " + session + " "
	}
	for _, rule := range result.EgressDenied {
		log.Warnf("the guest was refused %s; allow it with: %s--allow %s", rule, command, shellQuote(rule))
	}
}

// detachHint tells a user who has detached from a call how to attach to it again, and how to end it.
func detachHint(session, id, howToEnd string) string {
	return fmt.Sprintf("detached; get back with: waxvm attach %[1]s\nor %[2]s %[1]s", nameAndID(session, id), howToEnd)
}

// nameAndID returns the arguments NAME ID, ready to paste into a shell.
func nameAndID(session, id string) string {
	if strings.HasPrefix(id, "-") {
		return session + " -- " + quoteID(id)
	}
	return session + " " + quoteID(id)
}

// warnOfCheckpoints says if a call has been undone, or if checkpoints were lost.
func warnOfCheckpoints(log *stderrlog.Logger, result *host.Result) {
	if result.CheckpointWarning != "" {
		log.Print(result.CheckpointWarning)
	}
	if result.Undone {
		log.Warnf("this call was undone, so the session's files no longer have its changes; to run it again, give it a new ID")
	}
}
