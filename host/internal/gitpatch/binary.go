package gitpatch

import (
	"bufio"
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
)

// compressors saves the cost of making a compressor, which is far greater than that of compressing a small file.
var compressors = sync.Pool{New: func() any { return zlib.NewWriter(nil) }}

// writeBinary writes the new contents, and then the old contents for `git apply --reverse`.
func writeBinary(w *bufio.Writer, before, after []byte) {
	compressor := compressors.Get().(*zlib.Writer)
	defer compressors.Put(compressor)
	_, _ = w.WriteString("GIT binary patch\n")
	for _, data := range [][]byte{after, before} {
		var compressed bytes.Buffer
		compressor.Reset(&compressed)
		_, _ = compressor.Write(data) // a Buffer takes all writes
		_ = compressor.Close()
		compressor.Reset(nil)
		fmt.Fprintf(w, "literal %d\n", len(data))
		for line := range slices.Chunk(compressed.Bytes(), len(lineLengths)) {
			writeBase85(w, line)
		}
		_ = w.WriteByte('\n')
	}
}

const (
	lineLengths  = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" // the first character of a line of 1 to 52 bytes
	base85Digits = "0123456789" + lineLengths + "!#$%&()*+-;<=>?@^_`{|}~"
)

// writeBase85 writes one line. Each four bytes become five digits, and the last group is padded with zeros.
func writeBase85(w *bufio.Writer, line []byte) {
	text := append(w.AvailableBuffer(), lineLengths[len(line)-1])
	for group := range slices.Chunk(line, 4) {
		var padded [4]byte
		copy(padded[:], group)
		n := binary.BigEndian.Uint32(padded[:])
		for unit := uint32(85 * 85 * 85 * 85); unit > 0; unit /= 85 {
			text = append(text, base85Digits[n/unit%85])
		}
	}
	_, _ = w.Write(append(text, '\n'))
}
