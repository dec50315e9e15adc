package cli

import "testing"

func TestWithoutHome(t *testing.T) {
	for _, c := range []struct{ home, text, want string }{
		{"/home/ann/", `"/home/ann/a is in /home/ann"`, `"~/a is in ~"`},
		{"/home/ann", `failed:\n/home/ann/a:/home/ann/b`, `failed:\n~/a:~/b`},
		{"/home/ann", "/home/anna/a", "/home/anna/a"},
		{"/root", "ls /proc/1/root/ /rootfs /root/a", "ls /proc/1/root/ /rootfs ~/a"},
		{"/", "/a", "/a"},
		{"", "/a", "/a"},
	} {
		if got := withoutHome(c.text, c.home); got != c.want {
			t.Errorf("with the home %q, %q became %q, want %q", c.home, c.text, got, c.want)
		}
	}
}
