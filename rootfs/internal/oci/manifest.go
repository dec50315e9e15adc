package oci

import (
	"context"
	"errors"
	"fmt"
	"slices"

	v1 "github.com/google/go-containerregistry/pkg/v1"
)

const maxNesting = 8 // indexes within indexes

// A store holds blobs by their digests.
type store interface {
	manifest(v1.Descriptor) blob
	blob(v1.Descriptor) blob
}

// A manifest describes one image, or is an index of other manifests.
type manifest struct {
	Manifests []v1.Descriptor
	Config    v1.Descriptor
	Layers    []v1.Descriptor
}

// resolve follows m, through any indexes, to the image for a platform.
func resolve(ctx context.Context, s store, m manifest, want v1.Platform) (*Image, error) {
	for depth := 0; len(m.Manifests) > 0; depth++ {
		if depth == maxNesting {
			return nil, fmt.Errorf("its indexes nest deeper than the limit of %d", maxNesting)
		}
		chosen, err := choose(m.Manifests, want)
		if err != nil {
			return nil, err
		}
		if m, err = decode[manifest](ctx, s.manifest(chosen)); err != nil {
			return nil, fmt.Errorf("manifest %s: %w", chosen.Digest, err)
		}
	}
	if m.Config.Digest == (v1.Hash{}) {
		return nil, errors.New("it holds no container image")
	}
	var layers []blob
	for i, d := range m.Layers {
		if d.Digest == (v1.Hash{}) {
			return nil, fmt.Errorf("layer %d has no digest", i+1)
		}
		layers = append(layers, s.blob(d))
	}
	return assemble(ctx, s.blob(m.Config), layers, want)
}

// choose picks the entry for exactly the wanted platform, or else the first that is compatible with it.
func choose(entries []v1.Descriptor, want v1.Platform) (v1.Descriptor, error) {
	var suitable []v1.Descriptor
	var others []string
	for _, d := range entries {
		switch {
		case d.Digest == (v1.Hash{}):
			return d, errors.New("an entry of its index has no digest")
		case d.Platform == nil || isCompatible(*d.Platform, want):
			suitable = append(suitable, d)
		case d.Platform.OS != "unknown": // attestations have this OS
			others = append(others, d.Platform.String())
		}
	}
	if len(suitable) == 0 {
		return v1.Descriptor{}, wrongPlatform(want, others...)
	}
	exact := slices.IndexFunc(suitable, func(d v1.Descriptor) bool { return d.Platform != nil && d.Platform.Variant == want.Variant })
	return suitable[max(exact, 0)], nil
}
