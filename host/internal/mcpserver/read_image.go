package mcpserver

import (
	"bytes"
	"context"
	"fmt"
	"image"
	_ "image/gif" // scale.go imports the JPEG and PNG decoders
	"io"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// These limit the images that the read tool accepts. So does maxImageBytes.
const (
	maxSide       = 8000 // in pixels
	maxArea       = 36_000_000
	decodeTimeout = 20 * time.Second
)

func (s *server) readImage(ctx context.Context, r io.Reader, name string) (*mcp.CallToolResult, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxImageBytes+1))
	if err != nil {
		return nil, err
	}
	config, format, err := image.DecodeConfig(bytes.NewReader(data))
	if err != nil {
		return nil, fmt.Errorf("%s is a binary file, and no PNG, JPEG or GIF image; look into it with bash, as by od -c", name)
	}
	if len(data) > maxImageBytes || max(config.Width, config.Height) > maxSide || config.Width*config.Height > maxArea {
		return nil, fmt.Errorf("%s is an image of over %d MiB, %d pixels a side or %d megapixels; read a smaller copy",
			name, maxImageBytes>>20, maxSide, maxArea/1_000_000)
	}
	if err := s.decoding.acquire(ctx); err != nil {
		return nil, err
	}
	defer s.decoding.release()
	picture, err := decode(ctx, data)
	switch {
	case err != nil: // a model's API may refuse the rest of a conversation that holds a broken image
		return nil, fmt.Errorf("%s is a damaged or unfinished image (%w); write it again", name, err)
	case max(config.Width, config.Height) > maxShownSide:
		return scaledImageResult(picture)
	}
	return imageResult(fmt.Sprintf("%dx%d pixels", config.Width, config.Height), data, format), nil
}

// decode decodes an image, and gives up after decodeTimeout. The decoders take no context, so it stops them by failing their reads.
func decode(ctx context.Context, data []byte) (image.Image, error) {
	ctx, cancel := context.WithTimeout(ctx, decodeTimeout)
	defer cancel()
	r, w := io.Pipe()
	defer r.Close()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(ctx.Err()) })()
	go func() {
		_, _ = w.Write(data)
		w.Close()
	}()
	picture, _, err := image.Decode(r)
	return picture, err
}
