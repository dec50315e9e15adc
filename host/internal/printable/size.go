package printable

import "fmt"

// Size formats a number of bytes in the largest unit that divides it, such as "512M".
func Size(bytes int64) string {
	for i, unit := range "TGM" {
		if scale := int64(1) << (40 - 10*i); bytes > 0 && bytes%scale == 0 {
			return fmt.Sprintf("%d%c", bytes/scale, unit)
		}
	}
	return fmt.Sprintf("%d bytes", bytes)
}

// RoundedSize is like [Size], but first rounds up to a whole MiB.
func RoundedSize(bytes int64) string {
	const mib = 1 << 20
	return Size((bytes + mib - 1) / mib * mib)
}
