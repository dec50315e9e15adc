package report

import "github.com/waxvm/waxvm/host"

// An Image describes a stored image.
type Image struct {
	Name   string   `json:"name"`
	Digest string   `json:"digest"`
	Size   int64    `json:"size_bytes"`
	Users  []string `json:"users"`
}

// NewImage describes an image.
func NewImage(image host.Image) Image {
	return Image{Name: image.Name, Digest: image.Digest, Size: image.Size, Users: nonNil(image.Users)}
}
