package cli

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf16"
)

// readFile refuses a file, or a pipe, of more than limit bytes.
func readFile(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err == nil && int64(len(data)) > limit {
		return nil, fmt.Errorf("%s is over the limit of %s", path, sizeText(limit))
	}
	return data, err
}

// readText returns a file's text, without byte order marks, carriage returns or outer blanks.
func readText(path string, limit int64) (string, error) {
	data, err := readFile(path, limit)
	if err != nil {
		return "", err
	}
	text := strings.TrimSpace(strings.ReplaceAll(plainText(data), "\ufeff", ""))
	if text == "" {
		return "", fmt.Errorf("%s is empty", path)
	}
	return text, nil
}

// plainText undoes UTF-16 and other systems' line endings. Any other bytes stay as they are.
func plainText(data []byte) string {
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

// utf16Order returns nil unless data starts with a byte order mark or an ASCII character in UTF-16.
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
