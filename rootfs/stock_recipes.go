package rootfs

import (
	"embed"
	"fmt"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/waxvm/waxvm/rootfs/imagefile"
)

const stockPrefix = "stock:"

//go:embed stock/base all:stock/pip all:stock/dev all:stock/systemd all:stock/xfce all:stock/desktop all:stock/docker all:stock/e2b-*
var stockFiles embed.FS

// A recipe lists what a stock image adds to the tree that stock/base makes.
type recipe struct {
	packages         []string
	release          string // the release of Debian that has those packages; if empty, any has
	browser          bool
	agentOwnsLocal   bool
	directories      []string          // in stock/; their files replace the packages' files
	links            map[string]string // from a path to its target
	agentDirectories []string          // empty directories that agent owns
	config           imagefile.Config  // if it names a User, agent gets that name

	suite, mirror string // if empty, stock/base chooses them
}

var systemdPackages = []string{"dbus", "iproute2", "systemd", "systemd-sysv"}

var xfcePackages = []string{
	"dbus-x11", "thunar", "xfce4-panel", "xfce4-session", "xfce4-settings", "xfce4-terminal", "xfdesktop4", "xfwm4",
	"adwaita-icon-theme", "fonts-dejavu-core", "fonts-wqy-microhei", "librsvg2-common",
}

var recipes = map[string]recipe{
	"base":    {},
	"builder": builderRecipe,
	"dev": {
		packages: []string{
			"build-essential", "pkg-config", "python-is-python3", "python3-dev", "python3-pip", "python3-venv", "nodejs", "npm",
			"openssh-client", "rsync", "wget", "file", "jq", "less", "nano", "ripgrep", "unzip", "vim-tiny", "xz-utils", "zip",
		},
		agentOwnsLocal: true,
		directories:    []string{"pip", "dev"},
		config:         imagefile.Config{CPUs: 2, Memory: 4 << 30, Env: []string{"LANG=C.UTF-8"}},
	},
	"systemd": {
		packages:    systemdPackages,
		directories: []string{"systemd"},
		config:      imagefile.Config{Init: "/sbin/init", CPUs: 1, Memory: 1 << 30},
	},
	"desktop": {
		packages: slices.Concat(systemdPackages, xfcePackages, []string{
			"tigervnc-standalone-server", "tigervnc-tools", "x11-apps", "x11-xserver-utils", "xclip", "xdotool",
		}),
		browser:     true,
		directories: []string{"systemd", "xfce", "desktop"},
		links:       map[string]string{"etc/systemd/system/graphical.target.wants/desktop.service": "../desktop.service"},
		config:      imagefile.Config{Init: "/sbin/init", CPUs: 2, Memory: 2 << 30, Env: []string{"DISPLAY=:0", "LANG=C.UTF-8"}},
	},
	"docker": {
		release:     "trixie", // the first whose Docker has the commands compose and buildx
		packages:    slices.Concat(systemdPackages, []string{"docker.io", "docker-cli", "docker-buildx", "docker-compose"}),
		directories: []string{"systemd", "docker"},
		config:      imagefile.Config{Init: "/sbin/init", Containers: true, CPUs: 2, Memory: 2 << 30},
	},
	"e2b-base": forE2B(recipe{config: imagefile.Config{CPUs: 2, Memory: 1 << 30}}),
	"e2b-code-interpreter": forE2B(recipe{
		packages: []string{
			"python3-ipykernel", "python3-jupyter-client", "python3-matplotlib", "python3-numpy", "python3-pandas", "python3-pil",
		},
		directories: []string{"e2b-code-interpreter"},
		config:      imagefile.Config{CPUs: 2, Memory: 2 << 30},
	}),
	"e2b-desktop": forE2B(recipe{
		packages: slices.Concat(xfcePackages, []string{
			"xvfb", "x11-utils", "x11-xserver-utils", "xclip", "xdotool", "scrot", "x11vnc", "novnc", "net-tools",
			"xdg-utils", "libgtk-3-bin", "mousepad",
		}),
		browser:     true,
		directories: []string{"xfce", "e2b-desktop"},
		links:       map[string]string{"opt/noVNC": "/usr/share/novnc"},
		config: imagefile.Config{CPUs: 2, Memory: 2 << 30, Env: []string{
			"DISPLAY=:0", "XDG_CONFIG_DIRS=/etc/xdg/waxvm:/etc/xdg", "XDG_CURRENT_DESKTOP=XFCE",
			"GDK_GL=disable", "NO_AT_BRIDGE=1", // there is no GPU or screen reader, and looking for them is slow
		}},
	}),
}

// forE2B adds to r what E2B's SDKs expect of every template.
func forE2B(r recipe) recipe {
	r.packages = append([]string{
		"gcc", "libc6-dev", "make", "python-is-python3", "python3-dev", "python3-pip", "python3-venv", "nodejs", "npm",
	}, r.packages...)
	r.directories = append([]string{"pip", "e2b-base"}, r.directories...)
	r.agentOwnsLocal, r.agentDirectories = true, []string{"code"}
	r.config.User, r.config.WorkingDir = "user", "/home/user"
	r.config.Env = append([]string{"LANG=C.UTF-8"}, r.config.Env...)
	return r
}

var suiteSyntax = regexp.MustCompile(`^[a-z][a-z0-9-]{0,31}$`)

// parseRecipe reads stock:NAME[,suite=SUITE,mirror=URL].
func parseRecipe(source string) (recipe, error) {
	fields := strings.Split(strings.TrimPrefix(source, stockPrefix), ",")
	r, ok := recipes[fields[0]]
	if !ok {
		return r, fmt.Errorf("there is no recipe %.64q; the stock recipes are: stock:%s",
			stockPrefix+fields[0], strings.Join(slices.Sorted(maps.Keys(recipes)), ", stock:"))
	}
	for _, option := range fields[1:] {
		switch key, value, _ := strings.Cut(option, "="); {
		case key == "suite" && suiteSyntax.MatchString(value):
			r.suite = value
		case key == "mirror" && isMirror(value):
			r.mirror = value
		default:
			return r, fmt.Errorf("a recipe takes suite=CODENAME and mirror=URL, not %.80q", option)
		}
	}
	if (r.suite == "") != (r.mirror == "") {
		return r, fmt.Errorf("give both or neither of suite and mirror, as in stock:%s,suite=trixie,mirror=URL", fields[0])
	}
	return r, nil
}

func isMirror(text string) bool {
	u, err := url.Parse(text)
	return err == nil && u.Scheme != "" && len(text) <= 1024 && !strings.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == '#' })
}

func (r recipe) isUbuntu() bool { return strings.Contains(r.mirror, "ubuntu") }

// arguments returns the arguments for stock/base.
func (r recipe) arguments() []string {
	switch {
	case r.release != "" && r.suite == "":
		return append([]string{"--release", r.release}, r.packages...)
	case !r.browser:
		return r.packages
	case r.isUbuntu(): // Ubuntu's Firefox is a snap
		return append(slices.Clip(r.packages), "epiphany-browser")
	default:
		return append(slices.Clip(r.packages), "firefox-esr")
	}
}

// sources returns the lines for stock/base's WAXVM_DEBIAN_SOURCES, if the recipe names a mirror.
func (r recipe) sources() (lines string) {
	if r.mirror == "" {
		return ""
	}
	parts := []string{" main"}
	if r.isUbuntu() {
		parts = append(parts, " universe", "-updates main", "-updates universe")
	}
	for _, part := range parts {
		lines += "deb " + r.mirror + " " + r.suite + part + "\n"
	}
	return lines
}
