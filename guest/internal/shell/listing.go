//go:build linux

package shell

import (
	"strconv"
	"strings"
)

// A definition is a part of a shell's state that its environment doesn't hold. It is an entry NAME=code, whose code
// restores it. The NAME is umaskName, or one of these prefixes followed by a word.
const (
	variablePrefix = "variable " // one that is not exported
	functionPrefix = "function "
	aliasPrefix    = "alias "
	umaskName      = "umask"
)

// maxEntry limits the bytes of a variable or a definition. It is Linux's limit on a variable.
const maxEntry = 128<<10 - 1

// These limit what is taken from a report.
const (
	maxEntries     = 16 << 10 // of the environment, and separately of the definitions
	maxDefinitions = 1 << 20  // beyond this many bytes, only short definitions are taken
	maxListed      = 2 << 20  // the bytes of the environment, and separately of the definitions
)

// A listing collects a shell's state from what the shell's builtins have printed.
type listing struct {
	env, definitions         []string
	envSize, definitionsSize int
	tooLong                  []string        // the names of what was left out because of its size
	exported                 map[string]bool // the names that sh's "export -p" has listed
}

// parseListing returns false if the text is cut short.
//
// The text is in sections, each of which ends with a NUL. The first letter of a section says what follows:
//
//	U  the output of umask
//	A  the output of alias
//	V  the output of bash's "declare -p", or of sh's "export -p" and then its set
//	F  the name of a function, a newline, and the function's code
//	E  nothing, not even the NUL; this is the last section
func parseListing(in *scanner) (l listing, complete bool) {
	for {
		kind, err := in.ReadByte()
		switch {
		case err != nil || kind == 0:
			return l, false
		case kind == 'E':
			return l, true
		case kind == 'F':
			function, _ := in.section()
			name, code, _ := strings.Cut(function, "\n")
			l.define(functionPrefix+name, code)
		default:
			l.addCommands(kind, in)
		}
	}
}

func (l *listing) addCommands(kind byte, in *scanner) {
	for more := true; more; {
		var command string
		command, more = in.command()
		switch {
		case command == "":
		case kind == 'U':
			l.define(umaskName, "umask "+command)
		case kind == 'A':
			l.addAlias(command)
		case kind == 'V':
			l.addVariable(command)
		}
	}
}

func (l *listing) hasAllEnv() bool { return len(l.env) <= maxEntries && l.envSize <= maxListed }

func (l *listing) hasAllDefinitions() bool {
	return len(l.definitions)+len(l.tooLong) <= maxEntries && l.definitionsSize <= maxListed
}

func (l *listing) define(name, code string) {
	const short = 1 << 10
	if !isKept(name) || strings.Contains(name, "=") || !l.hasAllDefinitions() {
		return
	}
	size := len(name) + len("=") + len(code)
	if size > maxEntry || size > short && l.definitionsSize+size > maxDefinitions {
		l.tooLong, l.definitionsSize = append(l.tooLong, name), l.definitionsSize+len(name)
		return
	}
	l.definitions, l.definitionsSize = append(l.definitions, name+"="+code), l.definitionsSize+size
}

func (l *listing) export(name, quoted string) {
	switch entry := name + "=" + unquote(quoted); {
	case !l.hasAllEnv():
	case len(entry) > maxEntry:
		l.tooLong, l.envSize = append(l.tooLong, strings.Clone(name)), l.envSize+len(name)
	default:
		l.env, l.envSize = append(l.env, entry), l.envSize+len(entry)
	}
}

// addAlias reads bash's "alias NAME='value'", or sh's "NAME='value'" or "'NAME=value'".
func (l *listing) addAlias(text string) {
	text = strings.TrimPrefix(text, "alias ")
	l.define(aliasPrefix+nameOf(strings.TrimPrefix(strings.TrimPrefix(text, "-- "), "'")), "alias "+text)
}

// addVariable reads bash's "declare -FLAGS NAME=value", or sh's "export NAME=value" or "NAME=value".
func (l *listing) addVariable(text string) {
	flags, assignment := "", text
	if rest, isBash := strings.CutPrefix(text, "declare -"); isBash {
		flags, assignment, _ = strings.Cut(rest, " ")
	} else if rest, isExport := strings.CutPrefix(text, "export "); isExport {
		flags, assignment = "x", rest
		if l.exported == nil {
			l.exported = map[string]bool{}
		}
		if name := nameOf(rest); len(l.exported) <= maxEntries && l.hasAllEnv() {
			l.exported[strings.Clone(name)] = true
			l.envSize += len(name)
		}
	}
	name, value, hasValue := strings.Cut(assignment, "=")
	isExported := strings.Contains(flags, "x")
	switch isArray := strings.ContainsAny(flags, "aA"); {
	case !isArray && hasValue && isExported:
		l.export(name, value)
	case !isKeptVariable(name), !isArray && (!hasValue || l.exported[name]):
	default:
		// A shell never exits, so a read-only variable could never be changed again. The wrapper sets the attribute t.
		flags = strings.Map(func(flag rune) rune {
			if strings.ContainsRune("-rt", flag) {
				return -1
			}
			return flag
		}, flags)
		if flags != "" {
			assignment = "declare -" + flags + " " + assignment
		}
		l.define(variablePrefix+name, assignment)
	}
}

// unquote returns the bytes of a word that a shell has quoted.
func unquote(word string) string {
	value := make([]byte, 0, len(word))
	var quote byte // '$' inside $'...'
	for i := 0; i < len(word); i++ {
		c, rest := word[i], word[i+1:]
		switch {
		case c == '\\' && quote == '$' && rest != "":
			unescaped, size := unescape(rest)
			value, i = append(value, unescaped), i+size
		case c == '\\' && rest != "" && (quote == 0 || quote == '"' && strings.IndexByte("$`\"\\", rest[0]) >= 0):
			value, i = append(value, rest[0]), i+1
		case quote == 0 && c == '$' && strings.HasPrefix(rest, "'"):
			quote, i = '$', i+1
		case quote == 0 && (c == '\'' || c == '"'):
			quote = c
		case quote == '$' && c == '\'', quote != '$' && quote != 0 && c == quote:
			quote = 0
		default:
			value = append(value, c)
		}
	}
	return string(value)
}

// unescape reads what follows a backslash inside $'...'. It returns the byte, and how much of text stood for it.
func unescape(text string) (_ byte, size int) {
	if i := strings.IndexByte("abEefnrtv", text[0]); i >= 0 {
		return "\a\b\x1b\x1b\f\n\r\t\v"[i], 1
	}
	if octal, err := strconv.ParseUint(text[:min(len(text), 3)], 8, 8); err == nil {
		return byte(octal), min(len(text), 3)
	}
	return text[0], 1
}
