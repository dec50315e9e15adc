package mcpserver

import (
	"bytes"
	"fmt"
	"image"
	"image/draw"
	"image/jpeg"
	"image/png"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// These limit an image that is sent to the model. After a larger image, the model's API may refuse the rest of the conversation.
const (
	maxImageBytes = 3 << 20 // bytes, before base64
	maxShownSide  = 2000    // pixels
)

// shrinkFactor returns the smallest whole divisor that brings an image's sides within maxShownSide.
func shrinkFactor(size image.Point) int { return max(1, divideUp(max(size.X, size.Y), maxShownSide)) }

func divideUp(n, by int) int { return (n + by - 1) / by }

func shrunkSize(size image.Point) image.Point {
	factor := shrinkFactor(size)
	return image.Pt(divideUp(size.X, factor), divideUp(size.Y, factor))
}

// shrink returns an image that fits maxShownSide. Each of its pixels is the average of a square of the original's.
func shrink(original image.Image) image.Image {
	bounds := original.Bounds()
	factor := shrinkFactor(bounds.Size())
	if factor == 1 {
		return original
	}
	small := image.NewRGBA(image.Rectangle{Max: shrunkSize(bounds.Size())})
	strip := image.NewRGBA(image.Rect(0, 0, bounds.Dx(), factor)) // the source rows of one output row
	for y := range small.Rect.Dy() {
		draw.Draw(strip, strip.Rect, original, bounds.Min.Add(image.Pt(0, y*factor)), draw.Src)
		rows := min(factor, bounds.Dy()-y*factor)
		for x := range small.Rect.Dx() {
			average(small.Pix[small.PixOffset(x, y):], strip, image.Rect(x*factor, 0, min((x+1)*factor, bounds.Dx()), rows))
		}
	}
	return small
}

// average sets the four bytes of a pixel to the average of an area.
func average(pixel []byte, from *image.RGBA, area image.Rectangle) {
	var sums [4]int
	for y := area.Min.Y; y < area.Max.Y; y++ {
		for i, value := range from.Pix[from.PixOffset(area.Min.X, y):from.PixOffset(area.Max.X, y)] {
			sums[i%4] += int(value)
		}
	}
	for i, sum := range sums {
		pixel[i] = byte(sum / (area.Dx() * area.Dy()))
	}
}

// scaledImageResult shrinks an image for the model, and encodes it as PNG. If the PNG is too large, it uses JPEG.
func scaledImageResult(original image.Image) (*mcp.CallToolResult, error) {
	shown := shrink(original)
	var file bytes.Buffer
	format := "png"
	err := png.Encode(&file, shown)
	for quality := jpeg.DefaultQuality; err == nil && file.Len() > maxImageBytes && quality > 0; quality /= 2 {
		file.Reset()
		format = "jpeg"
		err = jpeg.Encode(&file, shown, &jpeg.Options{Quality: quality})
	}
	if err != nil {
		return nil, err
	}
	caption := describeSize(shown)
	if shown != original {
		caption += ", scaled down from " + describeSize(original)
	}
	return imageResult(caption, file.Bytes(), format), nil
}

func describeSize(picture image.Image) string {
	return fmt.Sprintf("%dx%d pixels", picture.Bounds().Dx(), picture.Bounds().Dy())
}

func imageResult(caption string, file []byte, format string) *mcp.CallToolResult {
	result := textResult("%s", caption)
	result.Content = append(result.Content, &mcp.ImageContent{Data: file, MIMEType: "image/" + format})
	return result
}
