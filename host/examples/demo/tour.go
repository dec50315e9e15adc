package main

var tour = []step{
	{heading: "The agent is root on a computer of its own",
		script: "id && uname -sr", prints: "uid=0(root)"},

	{heading: "It writes a program, finds its bug, fixes it and commits",
		script: "git init -q -b main leap && git config --global user.name agent && git config --global user.email agent@localhost"},
	{script: "tee leap/leap.py", stdin: program},
	{script: "cat >leap/test_leap.py", stdin: tests},
	{script: "cd leap && python3 -B -m unittest", fails: true, prints: "FAILED (failures=1)"},
	{script: "sed -i 's/== 0$/== 0 and (year % 100 != 0 or year % 400 == 0)/' leap/leap.py"},
	{script: "cd leap && python3 -B -m unittest", prints: "OK"},
	{script: "cd leap && git add . && git commit -m 'Tell leap years'", prints: "2 files changed"},

	{heading: "Root can look into its own processes, and mount what it likes",
		script: "head -n 1 /proc/$$/maps; mount -t tmpfs none /mnt && findmnt -n /mnt", prints: "/usr/bin/bash"},

	{heading: "But not into PID 1, the kernel or the raw disk",
		script: "cat /proc/1/environ", fails: true, prints: "Permission denied"},
	{script: "cat /proc/1/mem", fails: true, prints: "Permission denied"},
	{script: "ls /proc/1/root/", fails: true, prints: "Permission denied"},
	{script: "echo '|/root/trap' >/proc/sys/kernel/core_pattern", fails: true},
	{script: "mknod /root/disk b 254 0", fails: true, prints: "Operation not permitted"},

	{heading: "It kills all that it can, and the guest still answers with the work intact",
		script: "sleep 1000 & kill -9 1 -1; wait $!; echo \"its own process ended with status $?\"", prints: "status 137"},
	{script: "git -C leap log --oneline", prints: "Tell leap years"},
}

const program = `def is_leap(year):
    return year % 4 == 0
`

const tests = `import unittest

from leap import is_leap


class LeapYears(unittest.TestCase):
    def test_every_fourth_year(self):
        self.assertEqual([y for y in range(2021, 2029) if is_leap(y)], [2024, 2028])

    def test_every_fourth_century(self):
        self.assertEqual([y for y in (1900, 2000, 2100) if is_leap(y)], [2000])
`
