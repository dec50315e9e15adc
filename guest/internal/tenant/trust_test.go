//go:build linux

package tenant

import "testing"

func TestEnvironmentKeepsItsOwnValues(t *testing.T) {
	variables := []string{"A=ours", "B=ours"}
	for old, want := range map[string]string{
		"":                   "A=ours\nB=ours\n",
		"#A=1\nAA=1\nB=1":    "#A=1\nAA=1\nB=1\nA=ours\n",
		"export A=1\nB=ours": "export A=1\nB=ours",
	} {
		if got := withDefaults(old, variables); got != want {
			t.Errorf("%q became %q, want %q", old, got, want)
		}
	}
}

func FuzzJavaSecurityDir(f *testing.F) {
	const start = "7f00-7f01 r--p 00000000 00:1a 42     "
	for library, want := range map[string]string{
		"/usr/lib/jvm/a jdk/lib/server/libjvm.so": "/usr/lib/jvm/a jdk/lib/security",
		"/8/jre/lib/amd64/server/libjvm.so":       "/8/jre/lib/security",
		"/usr/lib/libc.so":                        "",
	} {
		maps := start + "/lib/ld.so\n" + start + library + "\n"
		if got := javaSecurityDir(maps); got != want {
			f.Errorf("%s gives %q, want %q", library, got, want)
		}
		f.Add(maps)
	}
	f.Fuzz(func(t *testing.T, maps string) {
		if dir := javaSecurityDir(maps); dir != "" && dir[0] != '/' {
			t.Errorf("%q gives the relative path %q", maps, dir)
		}
	})
}
