// Package textfile reads the small text files that flags name: env files, secrets and certificates.
// It accepts them as any editor saves them, in UTF-8 or UTF-16 and with any line endings.
package textfile

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf16"

	"github.com/waxvm/waxvm/host/internal/cli/bytesize"
)

// readLimited returns the contents of a file or a pipe. More than limit bytes is an error.
func readLimited(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %s", path, bytesize.Exact(limit))
	}
	return data, err
}

// Read returns a file's text, without byte order marks, carriage returns or surrounding white space.
// It is an error if the file has no text, or more than limit bytes.
func Read(path string, limit int64) (string, error) {
	data, err := readLimited(path, limit)
	if err != nil {
		return "", err
	}
	text := strings.TrimSpace(strings.ReplaceAll(decode(data), "\ufeff", ""))
	if text == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}

// decode converts UTF-16 to UTF-8, and every line ending to LF. It leaves all other bytes alone.
func decode(data []byte) string {
	text := string(data)
	if order := utf16Order(data); order != nil {
		units := make([]uint16, len(data)/2)
		for i := range units {
			units[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(units))
	}
	return strings.NewReplacer("\r\r\n", "\n", "\r\n", "\n", "\r", "\n").Replace(text)
}

// utf16Order returns the byte order of UTF-16 text, which must start with a byte order mark or an ASCII character.
// For any other data it returns nil.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2 || len(data)%2 != 0:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}) || data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}) || data[0] == 0:
		return binary.BigEndian
	}
	return nil
}

// ExpandHome replaces the tilde of ~/PATH with the user's home directory, for a path that no shell has expanded.
func ExpandHome(path string) string {
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return path
}
