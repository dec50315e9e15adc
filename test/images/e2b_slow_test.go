//go:build linux && slow

package images

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/waxvm/waxvm/host"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// stockSession builds a stock image, and returns a session that has the image's own settings.
func stockSession(t *testing.T, name string) *host.Session {
	rig.BuildImage(t, rig.SharedStateDir(t), name, "stock:"+name)
	return rig.NewSession(t, rig.SharedHost(t), host.Spec{Image: name})
}

// loginScript runs text as E2B's SDKs do. It may take longer than rig.Script allows.
func loginScript(t *testing.T, s *host.Session, text string) *host.Cmd {
	return s.Command(t.Context(), "bash", "-l", "-c", "set -e; exec 2>&1; "+text)
}

func TestSlowStockE2BBase(t *testing.T) {
	s := stockSession(t, "e2b-base")
	for _, c := range []struct{ name, script, want string }{
		{"user", `id; pwd; echo ~; umask; sudo -n whoami; grep -c agent /etc/passwd || true`, "uid=1000(user) gid=1000(user) groups=1000(user)\n/home/user\n/home/user\n0022\nroot\n0\n"},
		{"directories", `touch ~/a /code/a /usr/local/bin/a; stat -c %U:%G ~ /code /usr/local`, strings.Repeat("user:user\n", 3)},
		{"path", `PATH=/own:$PATH bash -l -c 'echo ${PATH%%:*}'`, "/own\n"},
		{"c", `cd /code; echo 'int puts(const char *); int main() { puts("c"); }' >c.c; make -s c; ./c`, "c\n"},
		{"pip", `cd /code; zip() { python -m zipfile -c "${@:2}"; }` + makeWheel + "pip install -q --no-index ./*.whl; $NAME", "wheel\n"},
		{"node", `npm prefix -g; node -p 1+1`, "/usr/local\n2\n"},
		{"git", `git --list-cmds=main | grep -x daemon`, "daemon\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := loginScript(t, s, c.script)
			cmd.Env = []string{"NAME=own" + c.name}
			if got := rig.Output(t, cmd); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}

func TestSlowStockE2BCodeInterpreter(t *testing.T) {
	s := stockSession(t, "e2b-code-interpreter")
	cmd := loginScript(t, s, `
		code-interpreter &>/tmp/log &
		curl -sS --retry 60 --retry-delay 1 --retry-connrefused 127.0.0.1:49999/health
		python - || { cat /tmp/log; exit 1; }`)
	cmd.Stdin = strings.NewReader(rig.ReadText(t, filepath.Join("testdata", "interpreter_check.py")))
	if output, err := cmd.Output(); err != nil || !strings.HasSuffix(string(output), "\nOK\n") {
		t.Errorf("%v:\n%s", err, output)
	}
}

func TestSlowStockE2BDesktop(t *testing.T) {
	cmd := loginScript(t, stockSession(t, "e2b-desktop"), `
		await() { for _ in {1..600}; do "$@" &>/dev/null && return; sleep 0.5; done; "$@"; }
		Xvfb :0 -screen 0 800x600x24 -nolisten tcp -nolisten unix &>/dev/null &
		await xdpyinfo
		startxfce4 &>/dev/null &
		await pgrep -x xfdesktop
		xrandr | grep -om1 800x600
		scrot s.png; head -c4 s.png | tail -c3; echo
		echo text >note.txt; xdg-open note.txt &>/dev/null &
		await xdotool search --onlyvisible --name note.txt
		gtk-launch xfce4-terminal &>/dev/null &
		await xdotool search --onlyvisible --class xfce4-terminal
		x11vnc -bg -forever -nopw -rfbport 5900 2>/dev/null
		(cd /opt/noVNC/utils; ./novnc_proxy --vnc localhost:5900 --listen 6080 --web /opt/noVNC) &>/dev/null &
		await sh -c 'netstat -tln | grep :6080'
		curl -sS localhost:6080/vnc.html | grep -o '<title>noVNC'
		exec 3<>/dev/tcp/127.0.0.1/6080
		printf 'GET /websockify HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n' >&3
		printf 'Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n' >&3
		grep -aom1 'RFB 003' <&3`)
	if got, want := rig.Output(t, cmd), "800x600\nPNG\nPORT=5900\n<title>noVNC\nRFB 003\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
