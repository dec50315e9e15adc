package mcpserver

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host"
)

var readTool = &mcp.Tool{
	Name:        "read",
	Annotations: readOnly,
	Description: `Read a text file in the virtual machine, or look at a PNG, JPEG or GIF image there. An image over 2000 pixels a side is scaled down.

Each line comes after its number and a tab, which are not part of the file. One call returns up to 40 KB, and says where to go on. Lines over 2000 bytes are cut, and bytes that are not text are shown as \xNN. For directories and other binary files, use bash.`,
}

type readArgs struct {
	Path      string `json:"path" jsonschema:"The file's absolute path."`
	StartLine int    `json:"start_line,omitempty" jsonschema:"The first line to return, counted from 1."`
	MaxLines  int    `json:"max_lines,omitempty" jsonschema:"The most lines to return. The default is as many as fit."`
}

const (
	maxPage = 40_000 // bytes in one result
	maxLine = 2000   // bytes shown of one line
)

func (s *server) read(ctx context.Context, args readArgs) (*mcp.CallToolResult, error) {
	if args.StartLine < 0 || args.MaxLines < 0 {
		return nil, errors.New("start_line and max_lines can't be negative; for the end of a file, run tail with bash")
	}
	file, err := s.open(ctx, args.Path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	r := bufio.NewReader(file)
	start, err := r.Peek(r.Size())
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	if bytes.IndexByte(start, 0) >= 0 {
		return s.readImage(ctx, r, args.Path)
	}
	text, err := page(r, max(args.StartLine, 1), cmp.Or(args.MaxLines, maxPage))
	if err != nil {
		return nil, err
	}
	return textResult("%s", text), nil
}

// open opens a regular file.
func (s *server) open(ctx context.Context, name string) (*host.File, error) {
	if err := s.checkFile(ctx, name); err != nil {
		return nil, err
	}
	return s.session.Open(ctx, name)
}

// checkFile returns an error unless name is the absolute path of a regular file. The model would expect a relative path
// to start in its shell's directory, and a read of a device or a pipe may block forever.
func (s *server) checkFile(ctx context.Context, name string) error {
	if !path.IsAbs(name) {
		return fmt.Errorf("the path %.200q must be absolute, as in /root/notes.txt", name)
	}
	info, err := s.session.Stat(ctx, name)
	switch {
	case err != nil:
		if failure, ok := errors.AsType[*fs.PathError](err); ok {
			return fmt.Errorf("%.4096s: %w", name, failure.Err)
		}
		return err
	case info.IsDir():
		return fmt.Errorf("%s is a directory; to list it, run ls with bash", name)
	case !info.Mode().IsRegular():
		return fmt.Errorf("%s is a device, pipe or socket; use bash for it", name)
	}
	return nil
}

// page returns up to count numbered lines, starting at line number first.
func page(r *bufio.Reader, first, count int) (string, error) {
	var text strings.Builder
	for number := 1; ; number++ {
		line, length, err := nextLine(r)
		switch {
		case errors.Is(err, io.EOF) && number == 1:
			return "[the file is empty]", nil
		case errors.Is(err, io.EOF) && number <= first:
			return "", fmt.Errorf("start_line is %d, but the file ends with line %d", first, number-1)
		case errors.Is(err, io.EOF):
			return text.String(), nil
		case err != nil:
			return "", err
		case number < first:
			continue
		}
		line = escapeBinary(line)
		if len(line) > maxLine {
			line = fmt.Sprintf("%s[cut: the line has %d bytes; see the rest with bash]", headOf(line, maxLine), length)
		}
		line = fmt.Sprintf("%6d\t%s\n", number, line)
		if number-first == count || text.Len()+len(line) > maxPage {
			return fmt.Sprintf("%s[there is more; go on with start_line %d]", &text, number), nil
		}
		text.WriteString(line)
	}
}

// nextLine reads one line. It returns as much of the line as fits in r's buffer, without the line ending, and the full length.
func nextLine(r *bufio.Reader) (start string, length int, _ error) {
	part, more, err := r.ReadLine()
	start, length = string(part), len(part)
	for more && err == nil {
		part, more, err = r.ReadLine()
		length += len(part)
	}
	if length > 0 && errors.Is(err, io.EOF) {
		err = nil
	}
	return start, length, err
}
