package mcpserver

import (
	"cmp"
	"context"
	"fmt"
	"image"
	"sync/atomic"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/waxvm/waxvm/host/desktop"
)

type point struct {
	X int `json:"x" jsonschema:"Pixels from the left of the screenshot."`
	Y int `json:"y" jsonschema:"Pixels from the top of the screenshot."`
}

type clickArgs struct {
	point
	Button string `json:"button,omitempty" jsonschema:"left, middle or right. The default is left."`
	Count  int    `json:"count,omitempty" jsonschema:"2 for a double click, or 3 for a triple one. The default is 1."`
}

type dragArgs struct {
	point
	ToX int `json:"to_x" jsonschema:"Where to release the button, in pixels from the left."`
	ToY int `json:"to_y" jsonschema:"Where to release the button, in pixels from the top."`
}

type scrollArgs struct {
	point
	Down  int `json:"down,omitempty" jsonschema:"Steps of the wheel downwards, up to 100. Negative ones go up."`
	Right int `json:"right,omitempty" jsonschema:"Steps to the right, up to 100. Negative ones go left."`
}

type keyArgs struct {
	Key string `json:"key" jsonschema:"A key by its X name, such as Return, Escape, BackSpace, Page_Down, F5 or plus, after any of ctrl+, alt+, shift+ and super+."`
}

type typeArgs struct {
	Text string `json:"text" jsonschema:"Up to 16 KiB, in any script. A newline presses Return, and a tab presses Tab."`
}

var buttons = map[string]desktop.Button{"": desktop.Left, "left": desktop.Left, "middle": desktop.Middle, "right": desktop.Right}

func (s *server) addDesktopTools() {
	d := &screen{Desktop: desktop.New(s.session)}
	addTool(s, &mcp.Tool{
		Name: "screenshot", Annotations: readOnly,
		Description: "See the whole screen of the virtual machine's desktop, without the pointer. The other desktop tools take this image's pixels, even if it is scaled down.",
	}, func(ctx context.Context, _ struct{}) (*mcp.CallToolResult, error) {
		picture, err := d.capture(ctx)
		if err != nil {
			return nil, err
		}
		return scaledImageResult(picture)
	})

	addInputTool(s, "click", "Click at a point of the desktop.", func(ctx context.Context, a clickArgs) error {
		button, known := buttons[a.Button]
		if !known {
			return fmt.Errorf("the button is %.20q, and must be left, middle or right", a.Button)
		}
		return d.at(ctx, a.point, func(at image.Point) error { return d.Click(ctx, at, button, cmp.Or(a.Count, 1)) })
	})
	addInputTool(s, "move_pointer", "Move the desktop's pointer to a point, to hover there.", func(ctx context.Context, to point) error {
		return d.at(ctx, to, func(to image.Point) error { return d.Move(ctx, to) })
	})
	addInputTool(s, "drag", "Drag on the desktop with the left button, from x and y to to_x and to_y.", func(ctx context.Context, a dragArgs) error {
		return d.at(ctx, a.point, func(from image.Point) error {
			return d.at(ctx, point{a.ToX, a.ToY}, func(to image.Point) error { return d.Drag(ctx, from, to) })
		})
	})
	addInputTool(s, "scroll", "Turn the mouse wheel over a point of the desktop.", func(ctx context.Context, a scrollArgs) error {
		return d.at(ctx, a.point, func(at image.Point) error { return d.Scroll(ctx, at, a.Right, a.Down) })
	})
	addInputTool(s, "press_key", "Press one key or chord on the desktop, such as Return or ctrl+shift+t.", func(ctx context.Context, a keyArgs) error {
		return d.Key(ctx, a.Key)
	})
	addInputTool(s, "type_text", "Type text into the desktop's window that has the focus.", func(ctx context.Context, a typeArgs) error {
		return d.Type(ctx, a.Text)
	})
}

func addInputTool[Args any](s *server, name, description string, send func(context.Context, Args) error) {
	addTool(s, &mcp.Tool{Name: name, Description: description}, func(ctx context.Context, args Args) (*mcp.CallToolResult, error) {
		if err := send(ctx, args); err != nil {
			return nil, err
		}
		return textResult("Done. Take a screenshot to see the effect, which may need a moment to appear."), nil
	})
}

// A screen is a desktop in the coordinates of its screenshots, which are scaled down if the desktop is large.
type screen struct {
	*desktop.Desktop
	size atomic.Pointer[image.Point] // the unscaled size at the last screenshot
}

func (s *screen) capture(ctx context.Context) (image.Image, error) {
	picture, err := s.Screenshot(ctx)
	if err != nil {
		return nil, err
	}
	s.size.Store(new(picture.Rect.Size()))
	return picture, nil
}

// at converts a point in the last screenshot to a pixel of the desktop, and calls act with that pixel.
func (s *screen) at(ctx context.Context, p point, act func(image.Point) error) error {
	if s.size.Load() == nil { // the model may have its screenshot from an earlier connection
		if _, err := s.capture(ctx); err != nil {
			return err
		}
	}
	pixel, err := p.onScreen(*s.size.Load())
	if err != nil {
		return err
	}
	return act(pixel)
}

// onScreen undoes the scaling of a screenshot, given the size of the screen.
func (p point) onScreen(size image.Point) (image.Point, error) {
	factor, shown := shrinkFactor(size), shrunkSize(size)
	if factor > 1 && !image.Point(p).In(image.Rectangle{Max: shown}) { // package desktop checks a point that is not scaled
		return image.Point{}, fmt.Errorf("a point is outside the screenshot, which is %dx%d", shown.X, shown.Y)
	}
	return image.Point(p).Mul(factor), nil
}
