package main

import (
	"fmt"
	"html"
	"strings"
)

// plot draws a start from a saved blank VM as an SVG. Each phase is a bar as long as its median, which begins where the previous
// bar ends. A line marks the floor.
func (r *report) plot() string {
	const width, labels, bars, top, row = 760, 250, 450, 50, 20
	var total float64
	for _, phase := range r.Phases {
		total += phase.Samples.quantile(0.5)
	}
	floor, _ := r.median("floor_ms")
	x := func(ms float64) float64 { return labels + ms/max(total, floor, 1)*bars }
	bottom := top + row*len(r.Phases)
	title := fmt.Sprintf("A start: the median of each phase, %s ms in all", rounded(total))
	if r.Emulated {
		title += ", emulated"
	}

	var svg strings.Builder
	fmt.Fprintf(&svg, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#222">`+"\n", width, bottom+30)
	fmt.Fprintln(&svg, `<rect width="100%" height="100%" fill="white"/>`)
	fmt.Fprintf(&svg, `<text x="12" y="26" font-size="15">%s</text>`+"\n", title)
	fmt.Fprintf(&svg, `<path d="M%.1f %dV%d" stroke="#c44" stroke-dasharray="4"/>`+"\n", x(floor), top-6, bottom+4)
	fmt.Fprintf(&svg, `<text x="%.1f" y="%d" text-anchor="middle" fill="#c44">the floor: %s ms</text>`+"\n", x(floor), bottom+18, rounded(floor))
	var began float64
	for i, phase := range r.Phases {
		took, y := phase.Samples.quantile(0.5), top+row*i
		fmt.Fprintf(&svg, `<text x="%d" y="%d" text-anchor="end">%s</text>`, labels-8, y+13, html.EscapeString(phase.Name))
		fmt.Fprintf(&svg, `<rect x="%.1f" y="%d" width="%.1f" height="%d" fill="#47a"/>`, x(began), y+2, max(x(took)-labels, 0.5), row-4)
		fmt.Fprintf(&svg, `<text x="%.1f" y="%d">%s ms</text>`+"\n", x(began+took)+5, y+13, rounded(took))
		began += took
	}
	return svg.String() + "</svg>\n"
}
