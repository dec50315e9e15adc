package textfile

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"unicode"
)

const maxEnvFile = 1 << 20

// ReadEnv returns the NAME=VALUE entries of an env file. Its errors never quote a value, which may be a secret.
func ReadEnv(path string) ([]string, error) {
	data, err := readLimited(path, maxEnvFile)
	if err != nil {
		return nil, fmt.Errorf("--env-file: %w", err)
	}
	return parseEnvFile(path, data)
}

func parseEnvFile(path string, data []byte) (entries []string, _ error) {
	text := decode(data)
	rest := text
	for {
		// Joining two files can leave a byte order mark at the start of any line.
		rest = strings.TrimLeftFunc(rest, func(r rune) bool { return unicode.IsSpace(r) || r == '\ufeff' })
		if rest == "" {
			return entries, nil
		}
		if rest[0] == '#' {
			_, rest, _ = strings.Cut(rest, "\n")
			continue
		}
		entry, after, err := cutEntry(rest)
		if err != nil {
			line := 1 + strings.Count(text[:len(text)-len(rest)], "\n")
			return nil, fmt.Errorf("%s:%d: %w", path, line, err)
		}
		entries = append(entries, entry)
		rest = after
	}
}

var (
	assignment    = regexp.MustCompile(`^(?:export[ \t]+)?([A-Za-z_][\w.-]*)[ \t]*(=|\n|$)`)
	inlineComment = regexp.MustCompile(`[ \t]#.*`)
	quoted        = regexp.MustCompile(`(?s)^(?:'[^']*'|"(?:[^"\\]|\\.)*")`)
	escapes       = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t", `\"`, `"`, `\$`, `$`, `\\`, `\`)
)

// cutEntry parses the assignment at the start of text, and returns it as NAME=VALUE.
func cutEntry(text string) (entry, rest string, _ error) {
	match := assignment.FindStringSubmatch(text)
	if match == nil {
		return "", "", errors.New("expected NAME=VALUE, with a name of letters, digits, '_', '.' and '-', or a comment that starts with #")
	}
	if match[2] != "=" {
		return "", "", errors.New("a name has no value, and the host's environment is never used: write NAME=VALUE")
	}
	value, rest, err := cutValue(text[len(match[0]):])
	if err != nil {
		return "", "", fmt.Errorf("the value of %.80s %w", match[1], err)
	}
	if strings.Contains(value, "\x00") {
		return "", "", fmt.Errorf("the value of %.80s holds a NUL byte, which Linux can't pass to a program", match[1])
	}
	return match[1] + "=" + value, rest, nil
}

// cutValue parses the value at the start of text. A quoted value may span several lines.
// Escapes work only in double quotes.
func cutValue(text string) (value, rest string, _ error) {
	start := strings.TrimLeft(text, " \t")
	if !strings.HasPrefix(start, `"`) && !strings.HasPrefix(start, `'`) {
		value, rest = cutLine(text)
		return value, rest, nil
	}
	literal := quoted.FindString(start)
	if literal == "" {
		return "", "", fmt.Errorf("has no closing %c", start[0])
	}
	value = literal[1 : len(literal)-1]
	if literal[0] == '"' {
		value = escapes.Replace(value)
	}
	extra, rest := cutLine(start[len(literal):])
	if extra != "" {
		return "", "", fmt.Errorf("goes on after its closing %c; put one pair of quotes around all of it", start[0])
	}
	return value, rest, nil
}

// cutLine returns the first line of text, without its comment and the blanks around it.
func cutLine(text string) (line, rest string) {
	line, rest, _ = strings.Cut(text, "\n")
	return strings.Trim(inlineComment.ReplaceAllString(line, ""), " \t"), rest
}
