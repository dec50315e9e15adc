//go:build linux && slow

package desktop

import (
	"bytes"
	"crypto/des"
	"encoding/binary"
	"fmt"
	"image"
	"image/png"
	"io"
	"io/fs"
	"math/bits"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/host/desktop"
	"github.com/waxvm/waxvm/test/internal/mcpclient"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// A desktopSession is a session of stock:desktop, made on the command line.
type desktopSession struct {
	*desktop.Desktop
	cli     rig.CLI
	session *host.Session
}

func newDesktopSession(t *testing.T) desktopSession {
	c := rig.NewDaemonCLI(t, rig.StockEnv(t)...)
	// The image's first build can take longer than rig.Timeout.
	create := exec.CommandContext(t.Context(), filepath.Join(rig.BinDir, "waxvm"), "-q", "create", "box", "--image", "stock:desktop")
	create.Env = c.Env
	c.Start(create).Finish().Want(t, rig.CLIResult{})
	c.OK("wake", "box")
	s := rig.Session(t, c.Connect(), "box")
	return desktopSession{desktop.New(s), c, s}
}

// awaitWindow waits until the focused window has the text in its title, and returns the window's ID and position.
// If that never happens, the failure lists the titles that were seen.
func (d desktopSession) awaitWindow(t *testing.T, title string) (id int, at image.Rectangle) {
	t.Helper()
	cmd := rig.Script(t, d.session, `until now=$(xdotool getactivewindow getwindowname 2>&1); printf %s "$now" | grep -qF "$TITLE"; do
			[ "$now" = "$last" ] || printf '%s\n' "$now" >&2
			last=$now; sleep 1
		done
		xdotool getactivewindow getwindowgeometry --shell`)
	cmd.Env = []string{"TITLE=" + title}
	var size image.Point
	_, err := fmt.Sscanf(rig.Output(t, cmd), "WINDOW=%d\nX=%d\nY=%d\nWIDTH=%d\nHEIGHT=%d", &id, &at.Min.X, &at.Min.Y, &size.X, &size.Y)
	rig.Must(t, err)
	at.Max = at.Min.Add(size)
	return id, at
}

// wantTypedOutput types a command that prints a line, and checks that line.
func (d desktopSession) wantTypedOutput(t *testing.T, command, want string) {
	t.Helper()
	rig.Must(t, d.Type(rig.Context(t), command+" >~/said\n"))
	rig.WantOutput(t, d.session, "cd /home/agent; until [ -s said ]; do sleep 0.5; done; cat said; rm said", want+"\n")
}

func TestSlowDesktop(t *testing.T) {
	d := newDesktopSession(t)
	if spec := rig.Info(t, d.session).Spec; spec.CPUs != 2 || spec.Memory != 2<<30 {
		t.Errorf("the spec is %+v, want the image's size", spec)
	}
	file := filepath.Join(t.TempDir(), "box.png")
	d.cli.OK("screenshot", "box", file) // this waits for the boot
	d.cli.WantOutput("running\n", "exec", "box", "--", "systemctl", "is-system-running", "--wait")
	written, err := os.ReadFile(file)
	rig.Must(t, err)
	empty, err := png.Decode(bytes.NewReader(written))
	rig.Must(t, err)
	if size := empty.Bounds().Size(); size != image.Pt(1280, 800) || empty.At(640, 16) == empty.At(640, 400) {
		t.Errorf("the screen is %v, and its panel and background are %v and %v", size, empty.At(640, 16), empty.At(640, 400))
	}

	rig.Must(t, d.Key(rig.Context(t), "ctrl+alt+t"))
	terminal, place := d.awaitWindow(t, "agent@box")
	rig.WantOutput(t, d.session, "xset q | grep -o 'auto repeat: *o[nf]*'", "auto repeat:  off\n")
	const text = `Grüße, ÉTÉ, привет, 日本語 → 5 € 🙂 <A|b> "$x" \~`
	d.wantTypedOutput(t, "printf '%s\\n' '"+text+"'", text)
	screen, err := d.Screenshot(rig.Context(t))
	rig.Must(t, err)
	if p := place.Max.Sub(image.Pt(60, 80)); screen.At(p.X, p.Y) == empty.At(p.X, p.Y) {
		t.Errorf("the screenshot has no terminal at %v", p)
	}

	t.Run("pause", func(t *testing.T) {
		d.wantTypedOutput(t, "kept=été; echo set", "set")
		rig.Pause(t, d.session)
		if id, _ := d.awaitWindow(t, "agent@box"); id != terminal {
			t.Errorf("the window is %d, want %d still", id, terminal)
		}
		d.wantTypedOutput(t, "echo $kept", "été")
	})
	t.Run("bad input", func(t *testing.T) {
		rig.WantKind(t, d.Click(rig.Context(t), image.Pt(1280, 0), desktop.Left, 1), fs.ErrInvalid, "1280x800")
		rig.WantKind(t, d.Key(rig.Context(t), "ctrl+Enterr"), fs.ErrInvalid, "does not know")
		rig.WantKind(t, d.Key(rig.Context(t), "version"), fs.ErrInvalid, `"version" has a key`) // "version" is also a command of xdotool
		rig.WantKind(t, d.Key(rig.Context(t), "a exec reboot"), fs.ErrInvalid, "is not like")
	})
	t.Run("browser", func(t *testing.T) { checkBrowser(t, d) })
	t.Run("mcp", func(t *testing.T) { checkDesktopTools(t, d) })
	t.Run("stopped", func(t *testing.T) {
		rig.WantOutput(t, d.session, "systemctl stop desktop", "")
		d.cli.Run("screenshot", "box", file).WantFailure(t, 125, "no X server answers at :0")
	})
	rig.Sleep(t, d.session)
}

func TestSlowDesktopPassword(t *testing.T) {
	d := newDesktopSession(t)
	first := d.password(t)
	if got := d.logInToVNC(t, "wrong"); got != "refused" {
		t.Errorf("with a wrong password, the viewer got %s", got)
	}
	if got := d.logInToVNC(t, first); got != "1280x800" {
		t.Errorf("with the password %q, the viewer got %s", first, got)
	}
	rig.WantOutput(t, d.session, "ss -Hltn | awk '{ print $4 }' | sort", "127.0.0.1:5900\n[::1]:5900\n")
	rig.WantOutput(t, d.session.As("agent"), "desktop-password", first+"\n")

	rig.Sleep(t, d.session)
	copied := rig.Fork(t, d.cli.Connect(), d.session, host.SnapshotOptions{}, 1)[0]
	if again := d.password(t); again != first {
		t.Errorf("the password was %q, and after a sleep is %q", first, again)
	}
	rig.Sleep(t, d.session)
	other := desktopSession{desktop.New(copied), d.cli, copied}
	if old, own := other.logInToVNC(t, first), other.logInToVNC(t, other.password(t)); old != "refused" || own != "1280x800" {
		t.Errorf("in a copy, the original's password got %s, and its own got %s", old, own)
	}
}

// password reads the VNC password in the way that the manual describes.
func (d desktopSession) password(t *testing.T) string {
	return strings.TrimSpace(d.cli.OK("exec", d.session.Name(), "--", "desktop-password"))
}

// logInToVNC does a viewer's handshake, by RFC 6143. It returns the size of the screen, or "refused".
func (d desktopSession) logInToVNC(t *testing.T, password string) string {
	rig.WantOutput(t, d.session, "until ss -Hltn | grep -q :5900; do sleep 1; done", "") // the port listens long before the desktop is drawn
	forward := d.cli.Start(d.cli.Command("-q", "forward", d.session.Name(), "0:5900"))
	defer forward.Finish()
	defer func() { _ = forward.Process.Kill() }()
	address, _ := forward.Out.ReadString('\n')
	conn, err := net.Dial("tcp", strings.TrimSpace(address))
	rig.Must(t, err)
	defer conn.Close()
	rig.Must(t, conn.SetDeadline(time.Now().Add(rig.Timeout)))
	exchange := func(say string, hear int) []byte {
		heard := make([]byte, hear)
		rig.Must(t, rig.ErrOf(io.WriteString(conn, say)))
		rig.Must(t, rig.ErrOf(io.ReadFull(conn, heard)))
		return heard
	}
	const version, byPassword = "RFB 003.008\n", "\x02"
	rig.WantNext(t, conn, version)
	if ways := exchange(version, 2); string(ways) != "\x01"+byPassword {
		t.Fatalf("the ways in are %q, want only one, by password", ways)
	}
	if result := exchange(answerVNC(t, exchange(byPassword, 16), password), 4); binary.BigEndian.Uint32(result) != 0 {
		return "refused"
	}
	size := exchange("\x01", 4)
	return fmt.Sprintf("%dx%d", binary.BigEndian.Uint16(size), binary.BigEndian.Uint16(size[2:]))
}

// answerVNC encrypts a challenge with DES. The key is the password, with the bits of each byte reversed.
func answerVNC(t *testing.T, challenge []byte, password string) string {
	key := make([]byte, des.BlockSize)
	for i := range copy(key, password) {
		key[i] = bits.Reverse8(key[i])
	}
	cipher, err := des.NewCipher(key)
	rig.Must(t, err)
	for block := range slices.Chunk(challenge, des.BlockSize) {
		cipher.Encrypt(block, block)
	}
	return string(challenge)
}

// pointerPage shows in its title what the pointer has done.
const pointerPage = `<!DOCTYPE html><title>loaded</title><body style="height: 9999px"><script>
let from, before
const say = text => document.title = text
onmousedown = e => from = e
onmouseup = e => {
	const button = "button " + e.button + " x" + e.detail
	say(button + " from " + [from.screenX, from.screenY] + " to " + [e.screenX, e.screenY] + " after " + before)
	before = button
}
onwheel = e => say("wheel " + [Math.sign(e.deltaX), Math.sign(e.deltaY)])
oncontextmenu = () => false
</script>`

// checkBrowser opens a page through the gateway, whose certificates the browser must trust, and tries the pointer on it.
func checkBrowser(t *testing.T, d desktopSession) {
	upstream := rig.NewUpstream(t)
	upstream.HandleFunc("/page", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, pointerPage) })
	rig.Update(t, d.session, upstream.Allow)
	rig.Must(t, d.Type(rig.Context(t), "x-www-browser https://"+rig.APIHost+"/page\n"))
	d.awaitWindow(t, "loaded")

	ctx, p := rig.Context(t), image.Pt(500, 400)
	rig.Must(t, d.Click(ctx, p, desktop.Right, 1))
	d.awaitWindow(t, "button 2 x1 from 500,400 to 500,400")
	d.checkDoubleClick(t, 400, func(at image.Point) { rig.Must(t, d.Click(rig.Context(t), at, desktop.Left, 2)) })
	rig.Must(t, d.Drag(ctx, p, image.Pt(700, 450)))
	d.awaitWindow(t, "from 500,400 to 700,450")
	rig.Must(t, d.Scroll(ctx, p, 0, 3))
	d.awaitWindow(t, "wheel 0,1")
	rig.Must(t, d.Scroll(ctx, p, -1, 0))
	d.awaitWindow(t, "wheel -1,0")
	rig.Must(t, d.Move(ctx, image.Pt(1279, 799)))
	rig.WantOutput(t, d.session, "xdotool getmouselocation | cut -d' ' -f1,2", "x:1279 y:799\n")
}

// checkDoubleClick tries double clicks along a row of the page, until the page sees one.
// A busy guest may see single clicks instead. A right click after each try makes the title show what the page saw.
func (d desktopSession) checkDoubleClick(t *testing.T, y int, doubleClick func(at image.Point)) {
	t.Helper()
	var title string
	for x := 550; x < 650; x += 10 {
		doubleClick(image.Pt(x, y))
		rig.Must(t, d.Click(rig.Context(t), image.Pt(x, y), desktop.Right, 1))
		d.awaitWindow(t, fmt.Sprintf("button 2 x1 from %d,%d", x, y))
		title = rig.Output(t, rig.Script(t, d.session, "xdotool getactivewindow getwindowname"))
		if strings.Contains(title, "after button 0 x2") {
			return
		}
	}
	t.Fatalf("ten double clicks were none; the last gave %q", title)
}

// checkDesktopTools repeats checkBrowser's actions through MCP, on the page that checkBrowser has left open.
func checkDesktopTools(t *testing.T, d desktopSession) {
	m := mcpclient.Start(d.cli.For(t), "box", "--image", "stock:desktop")
	m.WantTools("bash(command shell? timeout_seconds?)", "click(button? count? x y)", "drag(to_x to_y x y)",
		"edit(new_string old_string path replace_all?)", "move_pointer(x y)", "press_key(key)", "read(max_lines? path start_line?)",
		"screenshot()", "scroll(down? right? x y)", "type_text(text)", "write(content path)")
	if size := m.Call("screenshot", `{}`).Image(t).Bounds().Size(); size != image.Pt(1280, 800) {
		t.Errorf("the screenshot is %v", size)
	}
	d.checkDoubleClick(t, 500, func(at image.Point) {
		m.Call("click", fmt.Sprintf(`{"x": %d, "y": %d, "count": 2}`, at.X, at.Y)).WantSuccess(t, "Done.")
	})
	for _, step := range [][3]string{
		{"click", `{"x": 400, "y": 500}`, "button 0 x1 from 400,500"},
		{"click", `{"x": 420, "y": 500, "button": "right"}`, "button 2 x1 from 420,500"},
		{"drag", `{"x": 300, "y": 400, "to_x": 600, "to_y": 550}`, "from 300,400 to 600,550"},
		{"scroll", `{"x": 500, "y": 400, "down": -2}`, "wheel 0,-1"},
		{"press_key", `{"key": "ctrl+alt+t"}`, "agent@box"},
		{"type_text", `{"text": "printf '\\e]0;%s\\a' Grüße; cat\n"}`, "Grüße"},
	} {
		m.Call(step[0], step[1]).WantSuccess(t, "Done.")
		d.awaitWindow(t, step[2])
	}
	m.Call("move_pointer", `{"x": 12, "y": 345}`).WantSuccess(t, "Done.")
	m.Bash("xdotool getmouselocation").WantSuccess(t, "x:12 y:345 ")
	m.Call("click", `{"x": 1280, "y": 0}`).WantFailure(t, "1280x800")
	m.Call("click", `{"x": 1, "y": 1, "button": "big"}`).WantFailure(t, "left, middle or right")
	m.Close()
}
