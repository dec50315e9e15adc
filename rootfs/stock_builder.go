package rootfs

import "github.com/waxvm/waxvm/rootfs/imagefile"

// builderRecipe is the image of the guests in which package imagebuild builds Dockerfiles.
var builderRecipe = recipe{
	release:  "trixie", // older releases have a Buildah without here-documents
	packages: []string{"buildah", "crun", "netavark"},
	config:   imagefile.Config{Containers: true},
}
