//go:build linux

package tenant

import (
	"bufio"
	"io"
	"strings"

	"github.com/waxvm/waxvm/guest/internal/wire"
)

// These limit the bytes of a shell's definitions.
const (
	maxDefinitions = 1 << 20 // beyond this, only short definitions are listed in full
	maxListed      = 2 << 20 // beyond this, the listing fails
)

// listDefinitions turns what a shell's builtins print into definitions, as wire.ShellVariable describes them.
// It returns false if the listing is cut short or has too many. lookUpEnv finds the exported variables.
//
// The listing is in sections, separated by NULs. The first letter of a section says what follows:
//
//	U  the output of umask
//	A  the output of alias
//	V  the output of bash's "declare -p", or of sh's set
//	F  the name of a function, a newline, and the function's code
//	E  nothing; this is the last section
func listDefinitions(listing io.Reader, lookUpEnv func(string) (string, bool)) (definitions []string, ok bool) {
	const short = 1 << 10
	r, size := bufio.NewReader(listing), 0
	for {
		section, err := r.ReadByte()
		if err != nil || section == 'E' {
			return definitions, err == nil
		}
		for more := true; more; {
			var text, name, code string
			text, more = readCommand(r, section != 'F')
			switch section {
			case 'U':
				name, code = wire.ShellUmask, "umask "+text
			case 'A':
				name, code = parseAlias(text)
			case 'V':
				name, code = parseVariable(text, lookUpEnv)
			case 'F':
				name, code, _ = strings.Cut(text, "\n")
				name = wire.ShellFunction + name
			}
			if text == "" || name == "" || strings.Contains(name, "=") {
				continue
			}
			entry := name + "=" + code
			if max(len(text), len(entry)) > wire.MaxShellEntry || len(entry) > short && size+len(entry) > maxDefinitions {
				entry = name
			}
			if size += len(entry); size > maxListed {
				return nil, false
			}
			definitions = append(definitions, entry)
		}
	}
}

// readCommand reads to the end of a section or, if oneLine is set, to a newline that is outside quotes. It keeps
// no more than is needed to see that the text is too long. more reports whether the section goes on.
func readCommand(r io.ByteReader, oneLine bool) (text string, more bool) {
	var kept strings.Builder
	var quote, previous byte // quote is '$' inside $'...'
	for escaped := false; ; {
		c, err := r.ReadByte()
		switch {
		case err != nil || c == 0:
			return kept.String(), false
		case escaped:
			escaped = false
		case c == '\\' && quote != '\'':
			escaped = true
		case quote == 0 && c == '\n' && oneLine:
			return kept.String(), true
		case quote == 0 && c == '\'' && previous == '$':
			quote = '$'
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote == '$' && c == '\'', quote != '$' && c == quote:
			quote = 0
		}
		previous = c
		if kept.Len() <= wire.MaxShellEntry {
			kept.WriteByte(c)
		}
	}
}

// parseAlias reads bash's "alias NAME='value'", or sh's "NAME='value'" or "'NAME=value'".
func parseAlias(text string) (name, code string) {
	text = strings.TrimPrefix(text, "alias ")
	name, _, _ = strings.Cut(strings.TrimPrefix(strings.TrimPrefix(text, "-- "), "'"), "=")
	return wire.ShellAlias + name, "alias " + text
}

// parseVariable reads bash's "declare -FLAGS NAME=value", or sh's "NAME=value". The name is empty if the variable
// is in the environment.
func parseVariable(text string, lookUpEnv func(string) (string, bool)) (name, code string) {
	flags, assignment := "", text
	if rest, isBash := strings.CutPrefix(text, "declare -"); isBash {
		flags, assignment, _ = strings.Cut(rest, " ")
	}
	// A shell never exits, so a read-only variable could never be changed again. The wrapper sets the attribute t.
	flags = strings.NewReplacer("-", "", "r", "", "t", "").Replace(flags)
	name, _, hasValue := strings.Cut(assignment, "=")
	_, exported := lookUpEnv(name)
	switch isArray := strings.ContainsAny(flags, "aA"); {
	case !isArray && (exported || !hasValue || strings.Contains(flags, "x")):
		return "", ""
	case flags == "":
		return wire.ShellVariable + name, assignment
	}
	return wire.ShellVariable + name, "declare -" + flags + " " + assignment
}
