package egressflags

import (
	"encoding/csv"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/cli/textfile"
	"github.com/waxvm/waxvm/host/internal/outbound"
)

const (
	secretSyntax  = "name=NAME,host=HOST,from-file=PATH[,header=NAME][,prefix=TEXT][,stable=true][,env=false]"
	maxSecretFile = 16 << 10
)

// A secret is the parsed value of one --secret flag.
type secret struct {
	host.Secret // its Value is set by read
	file        string
}

// parseSecret parses a flag's value, which is one row of CSV.
// Its errors never quote the text, because a user may have pasted the secret's value there.
func parseSecret(text string) (s secret, _ error) {
	reader := csv.NewReader(strings.NewReader(text))
	reader.TrimLeadingSpace = true
	rows, err := reader.ReadAll()
	if err != nil || len(rows) != 1 {
		return s, errors.New("it is not one line of fields, with any quotes around a whole field")
	}
	seen := map[string]bool{}
	for i, field := range rows[0] {
		key, value, _ := strings.Cut(field, "=")
		switch key {
		case "name":
			s.Name = value
		case "host":
			pattern := strings.TrimSuffix(strings.ToLower(value), ".") // as the host stores it
			if value != "" && !outbound.IsPattern(pattern) {
				return s, fmt.Errorf("the host in field %d is not HOST, *.HOST or *, without a scheme or port", i+1)
			}
			s.Hosts = append(s.Hosts, pattern)
		case "header":
			if value != "" && !outbound.IsHeaderName(value) {
				return s, fmt.Errorf("the header in field %d is not a name of up to 64 letters, digits, '-', '_' and '.'", i+1)
			}
			s.Headers = append(s.Headers, value)
		case "prefix":
			if !outbound.IsSecretPrefix(value) {
				return s, errors.New("the prefix is not up to 32 letters, digits, '-', '_' and '.'")
			}
			s.Prefix = value
		case "stable":
			if s.Stable, err = strconv.ParseBool(value); err != nil {
				return s, errors.New("stable is neither true nor false")
			}
		case "from-file":
			s.file = value
		case "env":
			env, err := strconv.ParseBool(value)
			if err != nil {
				return s, errors.New("env is neither true nor false")
			}
			s.NoEnv = !env
		default:
			return s, fmt.Errorf("field %d is not name, host, from-file, header, prefix, stable or env", i+1)
		}
		if value == "" {
			return s, fmt.Errorf("%s is empty", key)
		}
		if seen[key] && key != "host" && key != "header" {
			return s, fmt.Errorf("%s is given twice", key)
		}
		seen[key] = true
	}
	for _, key := range []string{"name", "host", "from-file"} {
		if !seen[key] {
			return s, fmt.Errorf("%s is missing", key)
		}
	}
	return s, nil
}

// read sets the secret's value from its file.
func (s *secret) read() error {
	path := textfile.ExpandHome(s.file) // a shell does not expand a tilde in the middle of a word
	value, err := textfile.Read(path, maxSecretFile)
	if err != nil {
		return err
	}
	if strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("%s must hold one line of text, since the value goes in a header", path)
	}
	s.Value = value
	return nil
}

// FormatSecret describes a secret in the syntax of --secret, without the from-file field.
func FormatSecret(s host.Secret) string {
	text := "name=" + s.Name + ",host=" + strings.Join(s.Hosts, ",host=")
	for _, header := range s.Headers {
		text += ",header=" + header
	}
	if s.Prefix != "" {
		text += ",prefix=" + s.Prefix
	}
	if s.Stable {
		text += ",stable=true"
	}
	if s.NoEnv {
		text += ",env=false"
	}
	return text
}
