package rootfs

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/waxvm/waxvm/rootfs/imagefile"
	"github.com/waxvm/waxvm/rootfs/internal/stream"
)

// stockScript is a bash script that makes a tar, unless its cache has it, and prints the tar's path.
const stockScript = "stock/base"

// stockTime is the modification time of a recipe's own files. It is just after that of the packages' files.
var stockTime = time.Date(2024, time.January, 1, 0, 0, 1, 0, time.UTC)

// An addFunc adds one entry to an image.
type addFunc = func(*tar.Header, io.Reader) error

// describeRecipe writes a description that changes whenever a recipe or its Debian sources change.
func describeRecipe(w io.Writer, source string) error {
	r, err := parseRecipe(source)
	if err != nil {
		return err
	}
	script, _ := stockFiles.ReadFile(stockScript) // embedded
	fmt.Fprintln(w, string(script), r.arguments(), r.sources(), r.config)
	err = r.eachFile(func(h *tar.Header, content io.Reader) error {
		fmt.Fprintln(w, h.Name, h.Linkname, h.Size)
		_, err := io.Copy(w, content)
		return err
	})
	if path := os.Getenv("WAXVM_DEBIAN_SOURCES"); err == nil && path != "" && r.mirror == "" {
		return describeFiles(w, path)
	}
	return err
}

func (b *build) fromRecipe(ctx context.Context, source string) error {
	r, err := parseRecipe(source)
	if err != nil {
		return err
	}
	if runtime.GOOS != "linux" || b.platform.Architecture != runtime.GOARCH {
		return fmt.Errorf("%w: build a stock recipe for %s on a machine of that kind", imagefile.ErrArchitecture, b.platform)
	}
	b.progress.start("installing packages", nil)
	path, err := r.install(ctx)
	if err != nil {
		return err
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	b.progress.start("reading the tar", nil)
	content, err := stream.Decompress(ctx, file)
	if err != nil {
		return err
	}
	add := b.addEntry
	if r.agentOwnsLocal {
		add = givingLocalToAgent(add)
	}
	if r.config.User != "" {
		add = renamingAgent(r.config.User, add)
	}
	if err := b.readTar(wholeTar{content}, add); err != nil {
		return err
	}
	if err := r.eachFile(b.addEntry); err != nil {
		return err
	}
	r.config.Architecture = b.platform.Architecture
	return b.finish(ctx, r.config)
}

// eachFile calls add with each of the recipe's own files, links and directories, always in the same order.
// Scripts are executable.
func (r recipe) eachFile(add addFunc) error {
	for _, directory := range r.directories {
		root := "stock/" + directory
		err := fs.WalkDir(stockFiles, root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			text, _ := stockFiles.ReadFile(path) // embedded
			h := &tar.Header{Typeflag: tar.TypeReg, Name: path[len(root)+1:], Mode: 0o644, Size: int64(len(text)), ModTime: stockTime}
			if bytes.HasPrefix(text, []byte("#!")) {
				h.Mode = 0o755
			}
			return add(h, bytes.NewReader(text))
		})
		if err != nil {
			return err
		}
	}
	for _, path := range slices.Sorted(maps.Keys(r.links)) {
		h := &tar.Header{Typeflag: tar.TypeSymlink, Name: path, Linkname: r.links[path], Mode: 0o777, ModTime: stockTime}
		if err := add(h, strings.NewReader("")); err != nil {
			return err
		}
	}
	for _, path := range r.agentDirectories {
		h := &tar.Header{Typeflag: tar.TypeDir, Name: path, Mode: 0o755, Uid: agentID, Gid: agentID, ModTime: stockTime}
		if err := add(h, strings.NewReader("")); err != nil {
			return err
		}
	}
	return nil
}

// install returns the path of a tar in which the recipe's packages are installed.
func (r recipe) install(ctx context.Context) (string, error) {
	script, _ := stockFiles.ReadFile(stockScript) // embedded
	// The script and its list of sources are each read twice, once to compute a cache key, so they can't be pipes.
	// They can't be inherited descriptors either, because mmdebstrap needs nearly all descriptors below 10 to be
	// free.
	var paths []string
	for _, text := range []string{string(script), r.sources()} {
		file, err := newDraft(os.TempDir())
		if err != nil {
			return "", err
		}
		defer file.discard()
		if _, err := file.WriteString(text); err != nil {
			return "", err
		}
		paths = append(paths, fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), file.Fd()))
	}
	cmd := exec.CommandContext(ctx, "bash", append(paths[:1:1], r.arguments()...)...)
	if r.mirror != "" {
		cmd.Env = append(os.Environ(), "WAXVM_DEBIAN_SOURCES="+paths[1])
	}
	cmd.WaitDelay = 10 * time.Second
	cancelAsGroup(cmd)
	output, err := cmd.Output()
	if ctx.Err() != nil {
		return "", ctx.Err()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		lines := strings.Split(strings.TrimSpace(string(exit.Stderr)), "\n")
		return "", fmt.Errorf("the recipe failed:\n%s", strings.Join(lines[max(0, len(lines)-15):], "\n"))
	}
	return strings.TrimSuffix(string(output), "\n"), err
}
