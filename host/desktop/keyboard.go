package desktop

import (
	"context"
	"fmt"
	"image"
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxText = 16 << 10

var chordSyntax = regexp.MustCompile(`^\w{1,40}(\+\w{1,40}){0,7}$`)

// Key presses and releases a key, or a chord such as "ctrl+shift+t". Keys have X's names, such as
// Return, Escape, BackSpace, Page_Down, F5 and plus. The modifiers are ctrl, alt, shift and super.
func (d *Desktop) Key(ctx context.Context, chord string) error {
	return d.do(ctx, "key", func() error {
		if !chordSyntax.MatchString(chord) {
			return invalid("%.80q is not like Return or ctrl+shift+t; name a sign, as in ctrl+minus", chord)
		}
		// Without the plus, xdotool would take a name such as Help for one of its own commands.
		return d.run(ctx, nil, image.Point{}, "", "xdotool", "key", chord+"+")
	})
}

// Type types up to 16 KiB of text, in any script, into the window that has the focus.
// The only control characters that the text may contain are tabs and line ends, which press Tab and Return.
func (d *Desktop) Type(ctx context.Context, text string) error {
	return d.do(ctx, "type", func() error {
		keysyms, err := keysymsOf(text)
		if err != nil {
			return err
		}
		for len(keysyms) > 0 {
			keymap, count := d.spares.bind(keysyms)
			args := []string{"xdotool", "key"}
			for _, k := range keysyms[:count] {
				args = append(args, k.String())
			}
			if err := d.run(ctx, nil, image.Point{}, keymap, args...); err != nil {
				return err
			}
			keysyms = keysyms[count:]
		}
		return nil
	})
}

// A keysym is X's number for what a key means.
type keysym uint32

const keysymTab, keysymReturn, keysymUnicode keysym = 0xff09, 0xff0d, 0x1000000

func (k keysym) String() string { return fmt.Sprintf("%#x", uint32(k)) }

// hasKey reports whether the default keymap can type the keysym.
func (k keysym) hasKey() bool { return k <= unicode.MaxASCII || k == keysymTab || k == keysymReturn }

func keysymsOf(text string) (keysyms []keysym, _ error) {
	if len(text) > maxText || !utf8.ValidString(text) {
		return nil, invalid("the text must be UTF-8, and at most %d bytes; write a longer one to a file", maxText)
	}
	for _, r := range strings.ReplaceAll(text, "\r\n", "\n") {
		k := keysym(r)
		switch {
		case r == '\n' || r == '\r':
			k = keysymReturn
		case r == '\t':
			k = keysymTab
		case unicode.IsControl(r):
			return nil, invalid("the text has the control character %U; press such a key with Key", r)
		case r > unicode.MaxLatin1:
			k += keysymUnicode
		}
		keysyms = append(keysyms, k)
	}
	return keysyms, nil
}

// spareKeycodes are the media keys, except those that XFCE reserves.
var spareKeycodes = func() (codes []int) {
	for code := 164; code <= 255; code++ {
		if !slices.Contains([]int{180, 187, 188, 203, 204, 205, 206, 207, 218, 235}, code) {
			codes = append(codes, code)
		}
	}
	return codes
}()

// spareKeys binds spare keys to the characters that have no key, and keeps each binding for as long as it can.
// Xdotool would remove a binding at once. A busy program that looks the key up late would then get the wrong character.
type spareKeys []binding // the least recently used first

type binding struct {
	keycode int
	keysym  keysym
}

// bind returns a keymap, for xmodmap, with which the first count of the keysyms can be typed.
// It uses at most a third of the keys, so that those of the last two keymaps stay as they are.
func (s *spareKeys) bind(keysyms []keysym) (keymap string, count int) {
	if *s == nil {
		for _, code := range spareKeycodes {
			*s = append(*s, binding{keycode: code})
		}
	}
	var bound []keysym
	for count < len(keysyms) && len(bound) < len(*s)/3 {
		k := keysyms[count]
		count++
		if k.hasKey() || slices.Contains(bound, k) {
			continue
		}
		// Reuse the keysym's own key if it still has one, and otherwise the least recently used key.
		i := max(0, slices.IndexFunc(*s, func(b binding) bool { return b.keysym == k }))
		code := (*s)[i].keycode
		*s = append(slices.Delete(*s, i, i+1), binding{code, k})
		bound = append(bound, k)
		// The keysym is given twice, for the key with and without Shift. Otherwise a capital letter would need Shift.
		keymap += fmt.Sprintf("keycode %d = %v %[2]v\n", code, k)
	}
	return keymap, count
}
