package mcpserver

import (
	"bytes"
	"image"
	"image/color"
	"image/draw"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// A click at a point of a scaled screenshot lands on what the screenshot shows at that point.
func TestPointsOfAScaledScreenshot(t *testing.T) {
	for size, want := range map[image.Point]image.Point{
		{2000, 9}: {2000, 9}, {2001, 9}: {1001, 5}, {9, 3840}: {5, 1920}, {8192, 13}: {1639, 3},
	} {
		screen := image.NewRGBA(image.Rectangle{Max: size})
		draw.Draw(screen, screen.Rect, image.Black, image.Point{}, draw.Src)
		corner := image.Rectangle{want.Sub(image.Pt(1, 1)).Mul(shrinkFactor(size)), size}
		draw.Draw(screen, corner, image.White, image.Point{}, draw.Src)
		result, err := scaledImageResult(screen)
		if err != nil {
			t.Fatal(err)
		}
		shown, _, err := image.Decode(bytes.NewReader(result.Content[1].(*mcp.ImageContent).Data))
		if err != nil || shown.Bounds().Size() != want {
			t.Fatalf("a screen of %v is shown as %v (%v), want %v", size, shown.Bounds(), err, want)
		}
		last := point{want.X - 1, want.Y - 1}
		if shown.At(last.X, last.Y) != (color.RGBA{255, 255, 255, 255}) || shown.At(last.X-1, last.Y) != (color.RGBA{A: 255}) {
			t.Errorf("on a screen of %v, the white corner is not the last pixel alone", size)
		}
		if at, err := last.onScreen(size); err != nil || !at.In(corner) {
			t.Errorf("on a screen of %v, %v is %v (%v), want it in %v", size, last, at, err, corner)
		}
		if _, err := (point{want.X, 0}).onScreen(size); want != size && (err == nil || !strings.Contains(err.Error(), "outside")) {
			t.Errorf("on a screen of %v, a point past the edge gives %v", size, err)
		}
	}
}
