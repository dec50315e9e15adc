package desktop

import (
	"encoding/binary"
	"errors"
	"fmt"
	"image"
	"io"
)

// An xwdHeader is the start of xwd's output. The window's name, its colors and the rows of pixels follow.
type xwdHeader struct {
	Size, Version, Format, Depth uint32
	Width, Height, _, ByteOrder  uint32
	_, _, _                      uint32
	BitsPerPixel, BytesPerRow, _ uint32
	Masks                        [3]uint32
	_, _, Colors                 uint32
	_                            [5]uint32
}

const maxSide = 8192

// decodeXWD reads a dump in 24-bit color. It allocates memory only as rows arrive, because the guest may lie about the size.
func decodeXWD(r io.Reader) (*image.RGBA, error) {
	const headerSize, colorSize, version, zPixmap, msbFirst = 100, 12, 7, 2, 1
	var h xwdHeader
	if err := binary.Read(r, binary.BigEndian, &h); err != nil {
		return nil, fmt.Errorf("read the dump of the screen: %w", err)
	}
	step := h.BitsPerPixel / 8
	switch {
	case h.Version != version || h.Format != zPixmap || h.Size < headerSize || h.Size > 4096 || h.Colors > 1<<16:
		return nil, errors.New("xwd wrote something other than a dump of the screen")
	case h.Width < 1 || h.Height < 1 || h.Width > maxSide || h.Height > maxSide:
		return nil, fmt.Errorf("the screen is %dx%d, and the limit is %d each way", h.Width, h.Height, maxSide)
	case step != 3 && step != 4 || h.Masks != [3]uint32{0xff0000, 0xff00, 0xff} || h.BytesPerRow < h.Width*step || h.BytesPerRow > 4*maxSide:
		return nil, fmt.Errorf("the screen has a depth of %d bits; start its server with -depth 24", h.Depth)
	}
	red, green, blue := uint32(2), uint32(1), uint32(0)
	if h.ByteOrder == msbFirst {
		red, green, blue = step-3, step-2, step-1
	}
	screen := &image.RGBA{Rect: image.Rect(0, 0, int(h.Width), int(h.Height)), Stride: 4 * int(h.Width)}
	_, err := io.CopyN(io.Discard, r, int64(h.Size-headerSize+h.Colors*colorSize))
	row := make([]byte, h.BytesPerRow)
	for y := uint32(0); y < h.Height && err == nil; y++ {
		_, err = io.ReadFull(r, row)
		for at := uint32(0); at < h.Width*step; at += step {
			screen.Pix = append(screen.Pix, row[at+red], row[at+green], row[at+blue], 0xff)
		}
	}
	if err != nil {
		return nil, fmt.Errorf("read the dump of the screen: %w", err)
	}
	return screen, nil
}
