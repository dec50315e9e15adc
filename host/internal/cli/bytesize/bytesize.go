// Package bytesize formats numbers of bytes for people, in binary units.
package bytesize

import "fmt"

// Exact formats n in the largest unit that divides it, such as "512M". A size flag accepts the result.
func Exact(n int64) string {
	const units = "BKMGT"
	unit := 0
	for n > 0 && n%1024 == 0 && unit < len(units)-1 {
		n /= 1024
		unit++
	}
	return fmt.Sprintf("%d%c", n, units[unit])
}

// Rounded formats n with one decimal, such as "1.4G". It suits a size that was measured.
func Rounded(n int64) string {
	const units = "KMGT"
	size := float64(n) / 1024
	unit := 0
	for size >= 1024 && unit < len(units)-1 {
		size /= 1024
		unit++
	}
	return fmt.Sprintf("%.1f%c", size, units[unit])
}
