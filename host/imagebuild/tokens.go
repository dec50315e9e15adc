package imagebuild

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/waxvm/waxvm/host/internal/outbound"
	"github.com/waxvm/waxvm/rootfs"
	"github.com/waxvm/waxvm/rootfs/imagefile"
)

const tokenLength = len(outbound.TokenPrefix) + outbound.TokenDigits

// buildWithoutTokens makes an image file of a tar from a guest. It calls warn, on another goroutine, for each file that had a token.
func buildWithoutTokens(ctx context.Context, dst string, files io.Reader, config imagefile.Config, opts rootfs.Options, warn func(text string)) error {
	return piped(func(w io.Writer) error {
		return copyWithoutTokens(w, files, func(name string) {
			warn(fmt.Sprintf("%.4096q had a token, which the image has as zeros", strings.TrimPrefix(name, ".")))
		})
	}, func(blanked io.Reader) error {
		_, err := rootfs.BuildFiles(ctx, dst, blanked, config, opts)
		return err
	})
}

// copyWithoutTokens copies a tar, and reads it to its end. It overwrites the digits of each secret's token with zeros,
// in contents, names and attributes, so no size changes. It calls found with the name of each entry that had a token.
func copyWithoutTokens(out io.Writer, in io.Reader, found func(name string)) error {
	source, result := tar.NewReader(in), tar.NewWriter(out)
	buffer := make([]byte, 256<<10)
	for {
		header, err := source.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
		inHeader := blankHeader(header)
		if err := result.WriteHeader(header); err != nil {
			return err
		}
		inContents, err := copyBlanked(result, source, buffer)
		if err != nil {
			return err
		}
		if inHeader || inContents {
			found(header.Name)
		}
	}
	if _, err := io.CopyN(io.Discard, in, 1<<20); !errors.Is(err, io.EOF) { // the end tells whether the sender has failed
		return cmp.Or(err, errors.New("the tar goes on after its end"))
	}
	return result.Close()
}

func blankHeader(header *tar.Header) (hadToken bool) {
	blankText := func(text string) string {
		data := []byte(text)
		hadToken = blankTokens(data) || hadToken
		return string(data)
	}
	header.Format, header.Xattrs = tar.FormatPAX, nil //nolint:staticcheck // Xattrs would override its copy in PAXRecords
	header.Name, header.Linkname = blankText(header.Name), blankText(header.Linkname)
	for key, value := range header.PAXRecords {
		header.PAXRecords[key] = blankText(value)
	}
	return hadToken
}

// copyBlanked holds back the end of each full buffer, since a token may start there.
func copyBlanked(out io.Writer, in io.Reader, buffer []byte) (hadToken bool, _ error) {
	for filled := 0; ; {
		n, readErr := in.Read(buffer[filled:])
		filled += n
		if readErr == nil && filled < len(buffer) {
			continue
		}
		hadToken = blankTokens(buffer[:filled]) || hadToken
		if errors.Is(readErr, io.EOF) {
			_, err := out.Write(buffer[:filled])
			return hadToken, err
		} else if readErr != nil {
			return hadToken, readErr
		}
		if _, err := out.Write(buffer[:filled-tokenLength]); err != nil {
			return hadToken, err
		}
		filled = copy(buffer, buffer[filled-tokenLength:])
	}
}

// blankTokens overwrites the digits of each token in data, and reports whether that has changed anything.
func blankTokens(data []byte) (changed bool) {
	for {
		var isFound bool
		if _, data, isFound = bytes.Cut(data, []byte(outbound.TokenPrefix)); !isFound || len(data) < outbound.TokenDigits {
			return changed
		}
		if digits := data[:outbound.TokenDigits]; len(bytes.Trim(digits, "0123456789abcdef")) == 0 {
			for i, digit := range digits {
				digits[i], changed = '0', changed || digit != '0'
			}
		}
	}
}
