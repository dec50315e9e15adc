//go:build linux && slow

package ssh

import (
	"testing"

	"github.com/waxvm/waxvm/test/internal/fixture"
	"github.com/waxvm/waxvm/test/internal/rig"
)

// makeTree makes the directory tree, with odd names, modes and times. It defines describe, which lists a tree.
const makeTree = `
	mkdir -p tree/{empty,'a b',private}
	head -c 20000003 /dev/urandom >tree/large
	: >tree/nothing; echo text >'tree/a b/é*'; echo secret >tree/private/key; echo fixed >tree/read-only
	chmod 700 tree/private; chmod 600 tree/private/key; chmod 444 tree/read-only; chmod 755 tree/large
	find tree -exec touch -d '2001-02-03 04:05:06' {} +
	describe() { (cd "$1"; find . -printf '%p %y %m %Ts %l\n' | sort); }
`

// The image has one file, and so no shell, no users and no home directory.
func TestSlowSFTPWithEmptyImage(t *testing.T) {
	u := user{rig.NewDaemonCLI(t)}
	rig.AddImage(t, u.Dir, "empty", fixture.Files{"only": []byte("file\n")})
	u.create("--image", "empty", "--disk", "256M")

	u.run("no shell", func(u user) { u.wantFailure("ssh box.waxvm true", 255, "the image has no shell") })

	u.run("tree", func(u user) {
		u.want(makeTree+`
			scp -rp tree 1000@box.waxvm:/tmp/; scp -rp box.waxvm:tmp/tree back
			diff -r tree back; diff <(describe tree) <(describe back)`, "")
	})

	u.run("overwrite and resume", func(u user) {
		u.want(`seq 200000 >long; echo short >short; head -c 500001 long >part
			scp long box.waxvm:file; scp short box.waxvm:file; scp box.waxvm:file got; cmp short got
			sftp -b - box.waxvm >/dev/null <<-END
				put part file
				reput long file
				reget file part
			END
			cmp long part`, "")
	})

	u.run("changes", func(u user) {
		u.want(`sftp -b - box.waxvm <<-END | sed -E 's/^([-l].{9}) +[^ ]+ +([0-9]+) +[0-9]+ +([0-9]+) .* /\1 \2 \3 /'
				@mkdir /work
				@mkdir /work/deep
				@ln -s work/deep link
				@cd link/..
				@pwd
				@put short one
				@put long two
				@rename one two
				@ln two hard
				@ln -s two soft
				@chmod 640 soft
				@chown 1234 two
				@rmdir deep
				@ls -ln
			END`, "Remote working directory: /work\n-rw-r----- 1234 6 hard\nlrwxrwxrwx 0 3 soft\n-rw-r----- 1234 6 two\n")
	})

	u.run("failures", func(u user) {
		u.wantFailure("scp short 1000@box.waxvm:/only", 1, "Permission denied")
		u.wantFailure("scp 1001@box.waxvm:/tmp/tree/private/key got", 1, "key")
		u.wantFailure("scp short box.waxvm:/missing/", 1, "/missing/")
		u.wantFailure("echo rmdir /only | sftp -b - box.waxvm", 1, "Failure")
		u.wantFailure("truncate -s 300M huge; scp huge box.waxvm:", 1, "write remote")
		u.want(`echo rm huge | sftp -b - box.waxvm >/dev/null; scp box.waxvm:/only got; cat got`, "file\n")
	})
}

func TestSlowSSHWithDevImage(t *testing.T) {
	u := user{rig.NewDaemonCLI(t)}
	rig.BuildImage(t, u.Dir, "dev", "stock:dev")
	u.create("--image", "dev", "--cpus", "1", "--memory", "512M", "-u", "agent")

	u.run("rsync", func(u user) {
		u.want(makeTree+`ln -s large tree/link
			rsync -a tree box.waxvm:
			echo more >>tree/large; rm tree/nothing
			rsync -a --delete tree box.waxvm:
			WAXVM_DIR=$state rsync -a -e 'waxvm ssh' root@box:/home/agent/tree/ back
			diff -r tree back; diff <(describe tree) <(describe back)`, "")
	})

	u.run("git", func(u user) {
		u.want(`ssh box.waxvm git init -q --bare -b main repo.git
			git init -q -b main first; cd first; seq 100000 >numbers; git add .; git commit -qm 'Add numbers'
			git push -q box.waxvm:repo.git main; cd
			GIT_TRACE_PACKET=$PWD/trace git clone -q 'ssh://box.waxvm/~/repo.git' second
			cmp first/numbers second/numbers; grep -c -m 1 'version 2' trace
			ssh box.waxvm git -C repo.git log --format=%s`, "1\nAdd numbers\n")
	})

	u.run("the old protocol of scp", func(u user) {
		u.want(`echo old >old; scp -O old box.waxvm:; ssh box.waxvm cat old`, "old\n")
	})
}
