package cli

import (
	"encoding/csv"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/internal/outbound"
)

const (
	secretSyntax  = "name=NAME,host=HOST,from-file=PATH[,header=NAME][,env=false]"
	maxSecretFile = 16 << 10
)

// A secret is what one --secret gives.
type secret struct {
	host.Secret // its Value is set by read
	file        string
}

// parseSecret reads a row of CSV. Its errors never quote it, since someone may have put the value there.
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
			pattern := strings.TrimSuffix(strings.ToLower(value), ".") // as the spec spells it
			if value != "" && !outbound.IsPattern(pattern) {
				return s, fmt.Errorf("the host in field %d is not HOST, *.HOST or *, without a scheme or port", i+1)
			}
			s.Hosts = append(s.Hosts, pattern)
		case "header":
			if value != "" && !outbound.IsHeaderName(value) {
				return s, fmt.Errorf("the header in field %d is not a name of up to 64 letters, digits, '-', '_' and '.'", i+1)
			}
			s.Headers = append(s.Headers, value)
		case "from-file":
			s.file = value
		case "env":
			env, err := strconv.ParseBool(value)
			if err != nil {
				return s, errors.New("env is neither true nor false")
			}
			s.NoEnv = !env
		default:
			return s, fmt.Errorf("field %d is not name, host, from-file, header or env", i+1)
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

func (s *secret) read() (err error) {
	s.file = expandHome(s.file) // a shell leaves a tilde alone in the middle of a word
	if s.Value, err = readText(s.file, maxSecretFile); err == nil && strings.ContainsFunc(s.Value, unicode.IsControl) {
		return fmt.Errorf("%s must hold one line of text, since the value goes in a header", s.file)
	}
	return err
}

// expandHome puts the user's home in place of the tilde in ~/PATH.
func expandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}

// secretText describes a secret as its flag does, without the file.
func secretText(s host.Secret) string {
	text := "name=" + s.Name + ",host=" + strings.Join(s.Hosts, ",host=")
	for _, header := range s.Headers {
		text += ",header=" + header
	}
	if s.NoEnv {
		text += ",env=false"
	}
	return text
}
