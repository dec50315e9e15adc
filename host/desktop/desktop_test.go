package desktop

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func dump(change func(*xwdHeader), rows ...byte) []byte {
	h := xwdHeader{Size: 104, Version: 7, Format: 2, Depth: 24, Width: 1, Height: 2, BitsPerPixel: 32, BytesPerRow: 4, Masks: [3]uint32{0xff0000, 0xff00, 0xff}, Colors: 1}
	change(&h)
	header, _ := binary.Append(nil, binary.BigEndian, h)
	return slices.Concat(header, make([]byte, 4+12), rows)
}

func TestDecodeXWD(t *testing.T) {
	for name, data := range map[string][]byte{
		"usual":      dump(func(*xwdHeader) {}, 3, 2, 1, 0, 6, 5, 4, 0),
		"big-endian": dump(func(h *xwdHeader) { h.ByteOrder = 1 }, 0, 1, 2, 3, 0, 4, 5, 6),
		"packed":     dump(func(h *xwdHeader) { h.ByteOrder, h.BitsPerPixel = 1, 24 }, 1, 2, 3, 0, 4, 5, 6, 0),
	} {
		if screen, err := decodeXWD(bytes.NewReader(data)); err != nil || !bytes.Equal(screen.Pix, []byte{1, 2, 3, 255, 4, 5, 6, 255}) {
			t.Errorf("%s: %v, %v", name, screen, err)
		}
	}
	for want, data := range map[string][]byte{
		"EOF":             dump(func(*xwdHeader) {}, 3, 2, 1, 0),
		"limit is 8192":   dump(func(h *xwdHeader) { h.Height = 1 << 30 }),
		"-depth 24":       dump(func(h *xwdHeader) { h.BitsPerPixel = 16 }),
		"something other": bytes.Repeat([]byte("text"), 50),
	} {
		if _, err := decodeXWD(bytes.NewReader(data)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func FuzzDecodeXWD(f *testing.F) {
	f.Add(dump(func(*xwdHeader) {}, 3, 2, 1, 0, 6, 5, 4, 0))
	f.Fuzz(func(t *testing.T, data []byte) {
		if screen, err := decodeXWD(bytes.NewReader(data)); err == nil && len(screen.Pix) != screen.Stride*screen.Rect.Dy() {
			t.Errorf("%d bytes for %v", len(screen.Pix), screen.Rect)
		}
	})
}

func TestKeysyms(t *testing.T) {
	got, err := keysymsOf("aÉ€\t\r\n")
	if want := "[0x61 0xc9 0x10020ac 0xff09 0xff0d]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v, want %s", got, err, want)
	}
	for _, text := range []string{"\x1b[2J", "\xff", strings.Repeat("a", maxText+1)} {
		if _, err := keysymsOf(text); !errors.Is(err, fs.ErrInvalid) {
			t.Errorf("%.10q: %v, want a refusal", text, err)
		}
	}
}

// A program may look a key up late, so each character must still have its key two keymaps later.
func TestSpareKeysOutlastTheirUse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	text := make([]keysym, 5000)
	for i := range text {
		text[i] = keysymUnicode + 0x4e00 + keysym(random.IntN(300))
	}
	var (
		spares spareKeys
		recent [3][]keysym
	)
	keyboard := map[int]keysym{}
	for len(text) > 0 {
		keymap, count := spares.bind(text)
		recent, text = [3][]keysym{recent[1], recent[2], text[:count]}, text[count:]
		for line := range strings.Lines(keymap) {
			var l binding
			if _, err := fmt.Sscanf(line, "keycode %d = %v", &l.keycode, &l.keysym); err != nil {
				t.Fatal(err)
			}
			keyboard[l.keycode] = l.keysym
		}
		keys := map[keysym]int{}
		for _, k := range keyboard {
			keys[k]++
		}
		for _, k := range slices.Concat(recent[:]...) {
			if keys[k] != 1 {
				t.Fatalf("%v has %d keys, want 1", k, keys[k])
			}
		}
	}
}
