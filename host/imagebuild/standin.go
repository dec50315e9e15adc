package imagebuild

import (
	"archive/tar"
	"bytes"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/opencontainers/go-digest"

	"github.com/waxvm/waxvm/host"
)

// A standIn is a container image that takes the place of a stored image in Buildah's store. It has that image's
// settings, and one nearly empty layer. The guest mounts the stored image over the layer's directory.
type standIn struct {
	name    string
	id      string // the hex digest of its configuration
	layer   string // the hex digest of its layer, which names the layer's directory
	archive []byte // as docker save would write it
}

func newStandIn(image host.Image) standIn {
	layer := tarOf(file{"digest", []byte(image.Digest)}) // so that each image has a layer of its own
	layerID := digest.FromBytes(layer)
	settings := image.Config
	config, _ := json.Marshal(map[string]any{ // strings can't fail to encode
		"os": "linux", "architecture": settings.Architecture, "created": epoch,
		"config": map[string]any{
			"Env": settings.Env, "User": settings.User, "WorkingDir": settings.WorkingDir, "Entrypoint": settings.Entrypoint, "Cmd": settings.Cmd,
		},
		"rootfs":  map[string]any{"type": "layers", "diff_ids": []any{layerID}},
		"history": []any{map[string]any{"created": epoch}},
	})
	name := "localhost/" + strings.Replace(image.Digest, ":", "-", 1) + ":latest"
	manifest := fmt.Appendf(nil, `[{"Config":"config.json","RepoTags":[%q],"Layers":["layer.tar"]}]`, name)
	return standIn{
		name: name, id: digest.FromBytes(config).Encoded(), layer: layerID.Encoded(),
		archive: tarOf(file{"manifest.json", manifest}, file{"config.json", config}, file{"layer.tar", layer}),
	}
}

const epoch = "1970-01-01T00:00:00Z"

// A file is an entry of a tar.
type file struct {
	name string
	data []byte
}

func (f file) addTo(archive *tar.Writer) error {
	err := archive.WriteHeader(&tar.Header{Name: f.name, Mode: 0o644, Size: int64(len(f.data))})
	if err == nil {
		_, err = archive.Write(f.data)
	}
	return err
}

func tarOf(files ...file) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, f := range files {
		_ = f.addTo(archive) // a buffer takes everything
	}
	_ = archive.Close()
	return buffer.Bytes()
}
