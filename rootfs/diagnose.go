package rootfs

import (
	"bytes"
	"errors"
	"regexp"
	"slices"
)

var (
	errNotTar     = errors.New("it is not a tar, either plain or compressed with gzip, zstd or xz")
	errDockerfile = errors.New("it is a Dockerfile, whose steps need a guest; build it from a file, with `waxvm image build` or package imagebuild")
)

var fromInstruction = regexp.MustCompile(`(?im)^[ \t]*FROM([ \t]+--\S+)*[ \t]+\S+([ \t]+AS[ \t]+\S+)?[ \t\r]*$`)

// checkTarStart refuses input that can't be the start of a tar. Package tar would report such input as truncated
// if it is short.
func checkTarStart(head []byte) error {
	const headerSize, modeStart, modeEnd = 512, 100, 108
	isText := len(head) > 0 && bytes.IndexByte(head, 0) < 0 // a header pads its fields with zeros
	mode := head[min(len(head), modeStart):min(len(head), modeEnd)]
	switch {
	case isText && fromInstruction.Match(head):
		return errDockerfile
	case isText, len(head) < headerSize && len(bytes.Trim(mode, "01234567 \x00")) > 0:
		return errNotTar
	}
	return nil
}

var (
	shells       = []string{"bin/sh", "usr/bin/sh", "bin/bash", "usr/bin/bash"}
	projectFiles = []string{".git", "Cargo.toml", "Containerfile", "Dockerfile", "Makefile", "go.mod", "package.json", "pyproject.toml", "requirements.txt"}
)

// warnIfNoShell warns about a source of plain files that may be a project, given by mistake instead of a root file
// system. This is not an error, because a tool disk or a single program needs no shell.
func (b *build) warnIfNoShell() {
	has := func(name string) bool {
		at, err := b.tree.locate(name, false)
		return err == nil && at.inode() != nil
	}
	if b.opts.Warn != nil && !slices.ContainsFunc(shells, has) && (b.opts.Root || slices.ContainsFunc(projectFiles, has)) {
		b.opts.Warn("the image has no sh, since it holds only the source's own files, so a session that boots it can run nothing else")
	}
}
