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
