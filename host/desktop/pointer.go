package desktop

import (
	"context"
	"fmt"
	"image"
	"strings"
)

// A Button is a mouse button.
type Button int

// The buttons, numbered as in X.
const (
	Left Button = iota + 1
	Middle
	Right
)

// X represents a step of the wheel as a click of one of these buttons.
const wheelUp, wheelDown, wheelLeft, wheelRight = 4, 5, 6, 7

const maxSteps = 100

// Move moves the pointer to a pixel of the screenshot. In this and the other actions,
// a point outside the screen fails with [io/fs.ErrInvalid], and nothing is done.
func (d *Desktop) Move(ctx context.Context, to image.Point) error {
	return d.do(ctx, "move", func() error { return d.runPointerScript(ctx, moveTo(to), to) })
}

// Click clicks at a point, from 1 to 3 times. Two times make a double click.
func (d *Desktop) Click(ctx context.Context, at image.Point, button Button, times int) error {
	return d.do(ctx, "click", func() error {
		if button < Left || button > Right || times < 1 || times > 3 {
			return invalid("can't click button %d %d times: take Left, Middle or Right, and 1 to 3 times", button, times)
		}
		return d.runPointerScript(ctx, moveTo(at)+clicks(int(button), times), at)
	})
}

// Scroll turns the wheel over a point, by up to 100 steps each way. Negative steps go left and up.
func (d *Desktop) Scroll(ctx context.Context, at image.Point, right, down int) error {
	return d.do(ctx, "scroll", func() error {
		if min(right, down) < -maxSteps || max(right, down) > maxSteps {
			return invalid("can't scroll by %d and %d steps: the limit is %d", right, down, maxSteps)
		}
		return d.runPointerScript(ctx, moveTo(at)+clicks(wheelRight, right)+clicks(wheelLeft, -right)+clicks(wheelDown, down)+clicks(wheelUp, -down), at)
	})
}

// Drag moves the pointer from one point to another with the left button held.
func (d *Desktop) Drag(ctx context.Context, from, to image.Point) error {
	return d.do(ctx, "drag", func() error {
		// Programs start a drag only once the pointer has moved a little, and need motion after that.
		const stops = 8
		script := moveTo(from) + " mousedown 1 sleep 0.1"
		for i := 1; i <= stops; i++ {
			script += moveTo(from.Add(to.Sub(from).Mul(i).Div(stops))) + " sleep 0.03"
		}
		return d.runPointerScript(ctx, script+" sleep 0.1 mouseup 1", from, to)
	})
}

// runPointerScript runs a script of xdotool commands, after checking that all the points are on the screen.
func (d *Desktop) runPointerScript(ctx context.Context, script string, points ...image.Point) error {
	var corner image.Point
	for _, p := range points {
		if p.X < 0 || p.Y < 0 {
			return invalid("%v is outside the screen, which starts at (0,0)", p)
		}
		corner = image.Pt(max(corner.X, p.X), max(corner.Y, p.Y))
	}
	return d.run(ctx, nil, corner, "", strings.Fields("xdotool"+script)...)
}

func moveTo(p image.Point) string { return fmt.Sprintf(" mousemove %d %d", p.X, p.Y) }

func clicks(button, times int) string {
	if times < 1 {
		return ""
	}
	return fmt.Sprintf(" click --repeat %d --delay 30 %d", times, button)
}
