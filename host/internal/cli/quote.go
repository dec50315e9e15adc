package cli

import (
	"regexp"
	"strings"

	"github.com/waxvm/waxvm/host/internal/printable"
)

var needsNoQuotes = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// shellQuote returns text as one word of a shell command, quoted only if it must be.
func shellQuote(text string) string {
	if needsNoQuotes.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// shellJoin returns args as a shell command.
func shellJoin(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		words[i] = shellQuote(arg)
	}
	return strings.Join(words, " ")
}

// quoteID returns an ID that may come from a guest as one word of a shell command, on one line.
func quoteID(id string) string { return printable.Line(shellQuote(id)) }
