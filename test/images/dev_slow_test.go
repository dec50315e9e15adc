//go:build linux && slow

package images

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/rig"
)

// makeWheel writes a Python package NAME, whose command NAME prints "wheel".
const makeWheel = `
	mkdir $NAME-1.dist-info
	echo 'def main(): print("wheel")' >$NAME.py
	printf 'Metadata-Version: 2.1\nName: %s\nVersion: 1\n' $NAME >$NAME-1.dist-info/METADATA
	printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n' >$NAME-1.dist-info/WHEEL
	printf '[console_scripts]\n%s = %s:main\n' $NAME $NAME >$NAME-1.dist-info/entry_points.txt
	: >$NAME-1.dist-info/RECORD
	zip -qr $NAME-1-py3-none-any.whl $NAME.py $NAME-1.dist-info
`

// makeNodePackage writes the tar of an npm package NAME, whose command NAME-js prints "node".
const makeNodePackage = `
	mkdir package
	jq -n '{name: env.NAME, version: "1.0.0", bin: {(env.NAME + "-js"): "main.js"}}' >package/package.json
	printf '#!/usr/bin/env node\nconsole.log("node")\n' >package/main.js
	tar czf package.tgz package
`

func TestSlowStockDev(t *testing.T) {
	s := stockSession(t, "dev")
	if spec := rig.Info(t, s).Spec; spec.CPUs != 2 || spec.Memory != 4<<30 {
		t.Errorf("the spec is %+v, want the image's size", spec)
	}
	rig.WantOutput(t, s, "whoami", "root\n")

	const pip = makeWheel + "pip install -q --no-index ./*.whl; $NAME"
	const npm = makeNodePackage + "npm install -g --offline --silent ./package.tgz; $NAME-js"
	for _, c := range []struct{ name, user, script, want string }{
		{"user", "agent", `sudo -n whoami; stat -c %U:%G ~ ~/.profile; echo ~`, "root\nagent:agent\nagent:agent\n/home/agent\n"},
		{"c", "agent", `echo 'int puts(const char *); int main() { puts("c"); }' >a.c; make -s a; ./a`, "c\n"},
		{"cxx", "agent", `printf '#include <cstdio>\nint main() { try { throw 7; } catch (int n) { std::printf("%%d", n); } }' >a.cc; make -s a; ./a`, "7"},
		{"headers", "agent", `echo '#include <Python.h>' | cc $(pkg-config --cflags python3) -E - | rg -c 'void Py_Initialize\('`, "1\n"},
		{"virtual", "agent", "python -m venv v; . v/bin/activate" + pip + `; test "$(command -v $NAME)" = "$PWD/v/bin/$NAME"`, "wheel\n"},
		// Root installs first, and must leave nothing in agent's way.
		{"rootpip", "root", pip, "wheel\n"},
		{"agentpip", "agent", pip, "wheel\n"},
		{"rootnpm", "root", npm, "node\n"},
		{"agentnpm", "agent", npm, "node\n"},
		{"git", "agent", "git init -q; git commit -q --allow-empty -m first; sudo git log --format='%s %D'", "first HEAD -> main\n"},
		{"files", "agent", `echo one >a; rsync a b; vi -es -c s/one/two/ -c x b; less b; ssh -TG box | rg '^user '; editor -V | rg -o 'GNU nano'`, "two\nuser agent\nGNU nano\n"},
	} {
		t.Run(c.name, func(t *testing.T) {
			cmd := rig.Script(t, s, `set -e; exec 2>&1; cd "$(mktemp -d)"; `+c.script)
			cmd.User, cmd.Env = c.user, []string{"NAME=" + c.name}
			if got := rig.Output(t, cmd); got != c.want {
				t.Errorf("got %q, want %q", got, c.want)
			}
		})
	}
}
