package oci

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

// ErrPlainFiles means that some files are neither an OCI layout nor from docker save.
var ErrPlainFiles = errors.New("it is neither an OCI layout nor from docker save")

// Files opens the regular files of a directory or archive, and gives their sizes.
type Files func(name string) (io.ReadCloser, int64, error)

// Load finds the image among files. The tag, which may be empty, chooses one of several.
func Load(ctx context.Context, files Files, tag string, want v1.Platform) (*Image, error) {
	// A newer docker save writes both manifest.json and an OCI index. The index may list images that were left
	// out, so manifest.json comes first.
	saved, err := decode[[]savedImage](ctx, files.named("manifest.json"))
	if err == nil && len(saved) > 0 && saved[0].Config != "" {
		return loadSaved(ctx, files, saved, tag, want)
	}
	if files.named("oci-layout").size == unknownSize {
		return nil, ErrPlainFiles
	}
	index, err := decode[manifest](ctx, files.named("index.json"))
	if err != nil {
		return nil, fmt.Errorf("index.json: %w", err)
	}
	index.Manifests, err = tagged(index.Manifests, tag, func(d v1.Descriptor) (string, []string) {
		// If both annotations are present, the second is a bare tag such as "latest", which different images may
		// share.
		return d.Digest.Hex, []string{d.Annotations["io.containerd.image.name"], d.Annotations["org.opencontainers.image.ref.name"]}
	})
	if err != nil {
		return nil, err
	}
	return resolve(ctx, files, index, want)
}

// A savedImage is an entry in the manifest.json of docker save. It names files.
type savedImage struct {
	Config           string
	RepoTags, Layers []string
}

func loadSaved(ctx context.Context, files Files, saved []savedImage, tag string, want v1.Platform) (image *Image, err error) {
	if saved, err = tagged(saved, tag, func(s savedImage) (string, []string) { return s.Config, s.RepoTags }); err != nil {
		return nil, err
	}
	for _, s := range saved { // one for each platform
		var layers []blob
		for _, name := range s.Layers {
			layers = append(layers, files.named(name))
		}
		if image, err = assemble(ctx, files.named(s.Config), layers, want); !errors.Is(err, imagefile.ErrArchitecture) {
			break
		}
	}
	return image, err
}

// tagged returns the images that have a tag, or all images if tag is empty. It fails if the result would include
// different images with different names.
func tagged[T any](images []T, tag string, describe func(T) (id string, tags []string)) ([]T, error) {
	var all []string
	for _, image := range images {
		_, tags := describe(image)
		all = append(all, tags...)
	}
	exact := slices.Contains(all, tag)
	matches := func(t string) bool {
		// Tools differ on whether they store app:1 or docker.io/library/app:1.
		return t != "" && (tag == "" || t == tag || !exact && strings.HasSuffix(t, "/"+tag))
	}
	var matching []T
	var ids, names []string
	for _, image := range images {
		id, tags := describe(image)
		at := slices.IndexFunc(tags, matches)
		if at >= 0 {
			ids, names = append(ids, id), append(names, tags[at])
		}
		if at >= 0 || tag == "" {
			matching = append(matching, image)
		}
	}
	switch {
	case tag != "" && len(matching) == 0:
		return nil, fmt.Errorf("it has no image tagged %.256q; its tags are %.1024q", tag, strings.Join(distinct(all), ", "))
	case len(distinct(names)) > 1 && len(distinct(ids)) > 1:
		return nil, fmt.Errorf("it holds several images; end its path with a colon and one of these tags: %.1024q", strings.Join(distinct(names), ", "))
	}
	return matching, nil
}

// distinct returns the words that aren't empty, sorted and without duplicates.
func distinct(words []string) []string {
	return slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(words))), func(word string) bool { return word == "" })
}

// digestName matches the files that docker save names after their digests.
var digestName = regexp.MustCompile(`^blobs/sha256/([0-9a-f]{64})$|^([0-9a-f]{64})\.json$`)

// named returns a file as a blob, whose size is unknown if the file can't be opened.
func (files Files) named(name string) blob {
	name = path.Clean(name)
	b := blob{size: unknownSize, fetch: files.fetcher(name)}
	if r, size, err := files.open(name); err == nil {
		r.Close()
		b.size = size
	}
	if m := digestName.FindStringSubmatch(name); m != nil {
		b.digest = v1.Hash{Algorithm: "sha256", Hex: m[1] + m[2]}
	}
	return b
}

func (files Files) manifest(d v1.Descriptor) blob { return files.blob(d) }

func (files Files) blob(d v1.Descriptor) blob {
	return blob{d.Digest, d.Size, files.fetcher(path.Join("blobs", d.Digest.Algorithm, d.Digest.Hex))}
}

func (files Files) fetcher(name string) func(context.Context) (io.ReadCloser, error) {
	return func(context.Context) (io.ReadCloser, error) {
		r, _, err := files.open(name)
		return r, err
	}
}

func (files Files) open(name string) (io.ReadCloser, int64, error) {
	if !fs.ValidPath(name) {
		return nil, 0, fmt.Errorf("the path %.256q climbs out of the root", name)
	}
	return files(name)
}
