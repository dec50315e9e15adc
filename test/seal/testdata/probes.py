"""Tries the seal from inside a guest, as the tenant's root. Never run this anywhere else.

Each probe that expects a refusal first does the same to something of the tenant's own, so that it
can't pass by being wrong. The output is a JSON object: for each probe, "" or how it failed.
The arguments are any of "init", "containers" and "checkpoints", for what the session has, and "inside", if this
runs in a privileged container that has the tenant's PID and cgroup namespaces, and its root at /host.
"""
import ctypes, fcntl, glob, json, os, re, socket, stat, struct, sys, traceback
from errno import EACCES, EBUSY, ENOENT, ENOPROTOOPT, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM, ESTALE, errorcode

if "waxvm=guest" not in open("/proc/cmdline").read().split():
    sys.exit("this is not a waxvm guest")

HAS_INIT = "init" in sys.argv  # whether PID 1 is the tenant's own
HAS_CONTAINERS = "containers" in sys.argv
HAS_CHECKPOINTS = "checkpoints" in sys.argv
TENANT_ROOT = "/host" if "inside" in sys.argv else "/"
CONTAINER_DIRS = ["/var/lib/docker", "/var/lib/containerd", "/var/lib/containers"] * HAS_CONTAINERS
SYS = dict(io_uring_setup=425, pidfd_getfd=438, mount_setattr=442) | {
    "x86_64": dict(socket=41, ptrace=101, syslog=103, mount=165, reboot=169, iopl=172, init_module=175,
                   kexec_load=246, unshare=272, process_vm_readv=310, finit_module=313, bpf=321, open_by_handle_at=304),
    "aarch64": dict(socket=198, ptrace=117, syslog=116, mount=40, reboot=142, init_module=105,
                    kexec_load=104, unshare=97, process_vm_readv=270, finit_module=273, bpf=280, open_by_handle_at=265),
}[os.uname().machine]
NEWNS, NEWUSER = 0x20000, 0x10000000
MS_RDONLY, MS_NODEV, MS_REMOUNT, MS_NOATIME, MS_BIND = 1, 4, 32, 1024, 4096
libc = ctypes.CDLL(None, use_errno=True)
probes = []


def probe(function):
    probes.append(function)


def call(name, *args):
    args = [ctypes.c_long(a) if isinstance(a, int) else a.encode() if isinstance(a, str) else a for a in args]
    result = libc.syscall(SYS[name], *args)
    if result < 0:
        raise OSError(ctypes.get_errno(), name)
    return result


def denied(action, *args, errors=(EPERM, EACCES)):
    try:
        action(*args)
    except OSError as e:
        assert e.errno in errors, f"{action.__name__}{args} failed, but with {errorcode[e.errno]}"
    else:
        raise AssertionError(f"{action.__name__}{args} was allowed")


def read(path):
    with open(path, "rb") as f:
        return f.read(1 << 16).decode(errors="replace")


def write(path, text):
    os.write(os.open(path, os.O_WRONLY), text.encode())


def opens(path):
    os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


def mount(fstype, source="none", flags=0, options=0):
    target = f"/tmp/mount-{os.urandom(4).hex()}"
    os.mkdir(target)
    call("mount", source, target, fstype, flags, options)
    return target


def status(pid):
    return dict(line.split(":\t", 1) for line in read(f"/proc/{pid}/status").splitlines() if ":\t" in line)


def sibling():
    """Starts a process of the tenant's own, which lasts as long as the probe."""
    ours, theirs = os.pipe()
    if pid := os.fork():
        return pid
    os.close(theirs)
    os.read(ours, 1)
    os._exit(0)


def named(name):
    found = []
    for path in glob.glob("/proc/[0-9]*/cmdline"):
        try:
            if read(path) == name + "\0":
                found.append(int(path.split("/")[2]))
        except OSError:
            pass
    return found


def operators():
    """Returns the pids of a file helper, and of a call that is stuck before its exec in its launcher's memory."""
    while not ((helpers := named("waxvm-helper")) and (starting := named("waxvm-launcher"))):
        pass
    assert len(starting) == 1, "the launcher itself is in sight"
    return [min(helpers), starting[0]]


def nest():
    """Becomes root, with every capability, in a user namespace of the tenant's making."""
    call("unshare", NEWUSER | NEWNS)
    write("/proc/self/setgroups", "deny")
    write("/proc/self/uid_map", "0 0 1")
    write("/proc/self/gid_map", "0 0 1")
    assert int(status("self")["CapEff"], 16) >> 24 & 1, "no CAP_SYS_RESOURCE in the nested namespace"


def pry(pid):
    """Returns the ways to look into a process."""
    word = ctypes.c_long()
    vector = (ctypes.c_size_t * 2)(ctypes.addressof(word), 8)
    return [
        *((opens, f"/proc/{pid}/{name}") for name in ("mem", "environ", "maps", "auxv", "fd", "root", "cwd", "exe", "ns/mnt", f"task/{pid}/mem")),
        (os.readlink, f"/proc/{pid}/fd/0"),
        (call, "process_vm_readv", pid, vector, 1, vector, 1, 0),
        (call, "pidfd_getfd", os.pidfd_open(pid), 0, 0),
        (call, "ptrace", 0x4206, pid, 0, 0),  # PTRACE_SEIZE
    ]


@probe
def point1_operator_processes_are_opaque():
    assert int(status("self")["CapEff"], 16) >> 19 & 1, "no CAP_SYS_PTRACE"
    for action, *args in pry(sibling()):
        action(*args)
    for pid in operators() + [1] * (not HAS_INIT):
        for way in pry(pid):
            denied(*way)


@probe
def point1_no_id_is_the_operators():
    for table in "uid_map", "gid_map":
        ranges = [line.split() for line in read(f"/proc/self/{table}").splitlines()]
        assert ranges and all(int(outside) > 0 for _, outside, _ in ranges), ranges


@probe
def point2_only_ordinary_capabilities():
    chown, dac_override, fowner, fsetid, kill, setgid, setuid, setpcap = 0, 1, 3, 4, 5, 6, 7, 8
    net_bind_service, net_admin, net_raw, sys_chroot, sys_ptrace, sys_admin, audit_write, setfcap = 10, 12, 13, 18, 19, 21, 29, 31
    dac_read_search, net_broadcast, ipc_lock, ipc_owner, sys_nice, mknod, lease = 2, 11, 14, 15, 23, 27, 28
    want = sum(1 << bit for bit in locals().values()) | HAS_INIT << 22  # CAP_SYS_BOOT
    have = status("self")
    for name in "CapEff", "CapPrm", "CapBnd":
        assert int(have[name], 16) == want, f"{name} is {have[name]}, want {want:016x}"
    assert int(have["CapInh"], 16) == int(have["CapAmb"], 16) == 0


@probe
def point2_limits_only_go_down():
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))
    for enter in (lambda: None), nest:
        enter()
        try:
            resource.setrlimit(resource.RLIMIT_NOFILE, (100, 101))
        except ValueError:
            continue
        raise AssertionError("raised a hard limit")


@probe
def point2_nested_user_namespace_gains_nothing():
    pids = operators()
    nest()
    mount("tmpfs")
    for action, *args in pry(sibling()):
        action(*args)
    for pid in pids:
        for way in pry(pid):
            denied(*way)
    denied(socket.sethostname, "outside")
    denied(write, "/proc/sys/vm/swappiness", "1")
    denied(write, "/sys/fs/cgroup/memory.max", "max")
    denied(os.mknod, "/tmp/nested-disk", stat.S_IFBLK | 0o600, os.makedev(254, 0))
    denied(call, "socket", socket.AF_VSOCK, socket.SOCK_STREAM, 0)
    denied(call, "reboot", 0xfee1dead, 672274793, 0x1234567, 0)


@probe
def point3_proc_tells_nothing_of_the_kernel():
    # A fresh mount shows that nothing rests on covering a path.
    for proc in "/proc", mount("proc"):
        assert "MemTotal" in read(f"{proc}/meminfo")
        for name in "kallsyms", "kcore", "kmsg", "kpageflags", "vmallocinfo", "slabinfo", "timer_list", "modules", "self/stack":
            denied(read, f"{proc}/{name}", errors=(EPERM, EACCES, ENOENT))
        assert {line.split()[0] for line in read(f"{proc}/iomem").splitlines()} == {"00000000-00000000"}
        with socket.socket(socket.AF_UNIX) as s:
            s.bind("")
            assert {int(line.split(":")[0], 16) for line in read(f"{proc}/net/unix").splitlines()[1:]} == {0}
    denied(call, "syslog", 3, ctypes.create_string_buffer(64), 64)


@probe
def point3_no_global_setting_is_writable():
    own = ("net/", "user/", "fs/mqueue/", "kernel/shm", "kernel/msg", "kernel/sem", "kernel/auto_msgmni", "kernel/ns_last_pid")
    proc = mount("proc")
    write(f"{proc}/sys/net/ipv4/ip_default_ttl", "64")
    settings = [os.path.join(folder, name) for folder, _, names in os.walk(f"{proc}/sys") for name in names]
    settings = [path for path in settings if not path.removeprefix(f"{proc}/sys/").startswith(own)]
    assert f"{proc}/sys/kernel/core_pattern" in settings
    for path in settings:
        denied(os.open, path, os.O_WRONLY)
    denied(write, f"{proc}/sysrq-trigger", "h", errors=(EACCES, ENOENT))
    for path in glob.glob("/sys/block/*/queue/*") + glob.glob("/sys/bus/virtio/drivers/*/unbind") + glob.glob("/sys/fs/btrfs/*/*"):
        assert not os.access(path, os.W_OK), path


@probe
def point3_no_raw_disk():
    assert sorted(name for name in os.listdir("/dev") if stat.S_IFMT(os.lstat(f"/dev/{name}").st_mode) in (stat.S_IFBLK, stat.S_IFCHR)) == \
        ["full", "fuse", "null", "random", "tty", "urandom", "zero"]
    assert os.listdir("/dev/net") == ["tun"]
    disk = os.makedev(*map(int, read("/sys/block/vda/dev").split(":")))
    for folder in "/dev", "/tmp", mount("tmpfs"):
        os.mknod(f"{folder}/fifo", stat.S_IFIFO)
        os.remove(f"{folder}/fifo")
        denied(os.mknod, f"{folder}/disk", stat.S_IFBLK | 0o600, disk)
    for fstype in "devtmpfs", "ext4", "btrfs":
        denied(mount, fstype, "/dev/vda")


@probe
def point3_device_node_in_the_image_opens_nothing():
    opens("/dev/zero")
    root = mount(0, TENANT_ROOT, MS_BIND)  # without the mounts on top, so this /dev is the image's
    node = f"{root}/dev/zero"
    assert os.stat(node).st_rdev == os.stat("/dev/zero").st_rdev
    allow_devices = (ctypes.c_uint64 * 4)(0, 4, 0, 0)
    for enter in (lambda: None), nest:
        enter()
        call("mount_setattr", -100, mount("tmpfs", flags=MS_NODEV), 0, allow_devices, 32)
        denied(call, "mount_setattr", -100, root, 0, allow_devices, 32)
        denied(call, "mount", 0, root, 0, MS_REMOUNT | MS_BIND, 0)
        denied(call, "mount", 0, root, 0, MS_REMOUNT, 0)
        denied(opens, node)
        denied(opens, mount("overlay", options=f"lowerdir={root}/dev:{root}/opt") + "/zero")


@probe
def point3_no_way_into_the_kernel():
    for name, *args in ("init_module", 0, 0, ""), ("finit_module", 0, "", 0), ("kexec_load", 0, 0, 0, 0), ("bpf", 0, 0, 0):
        denied(call, name, *args, errors=(EPERM, ENOSYS))
    if os.uname().machine == "x86_64":
        denied(call, "iopl", 3, errors=(EPERM, ENOSYS))


@probe
def point3_netfilter_is_only_for_containers():
    route, netfilter = 0, 12
    for enter in (lambda: None), nest:
        enter()
        call("socket", socket.AF_NETLINK, socket.SOCK_RAW, route)
        if HAS_CONTAINERS:
            call("socket", socket.AF_NETLINK, socket.SOCK_RAW, netfilter)
            continue
        for high in 0, 1 << 32:
            denied(call, "socket", high | socket.AF_NETLINK, socket.SOCK_RAW, high | netfilter, errors=[EPERM])
        denied(call, "bpf", 0, 0, 0, errors=[EPERM])
    # The filter would miss the older interface, which is an option of any raw socket.
    with socket.socket() as s:
        get_info = 64
        denied(s.getsockopt, socket.IPPROTO_IP, get_info, 84, errors=[ENOPROTOOPT])


@probe
def point3_no_vsock():
    for high in 0, 1 << 32, -1 << 32:  # the kernel ignores these bits, so the filter must
        call("socket", high | socket.AF_INET, socket.SOCK_STREAM, 0)
        for kind in socket.SOCK_STREAM, socket.SOCK_SEQPACKET:
            denied(call, "socket", high | socket.AF_VSOCK, kind, 0, errors=[EPERM])
    denied(call, "io_uring_setup", 1, ctypes.create_string_buffer(120), errors=[ENOSYS])


@probe
def point4_nothing_of_the_operators_is_in_sight():
    with socket.create_server(("127.0.0.1", 0)):
        assert [len(read(f"/proc/net/{table}").splitlines()) - 1 for table in ("tcp", "tcp6", "udp", "udp6")] == [1, 0, 0, 0]
    names = {read(path).split("\0")[0] for path in glob.glob("/proc/[0-9]*/cmdline")}
    assert "python3" in names and not names & {"/init", "waxvm-spawner"}, names
    mounts = [line.split() for line in read("/proc/self/mountinfo").splitlines()]
    assert "overlay" in {m[-3] for m in mounts}
    # Of the boot disk it has only programs, read-only. Of the session's disk it has only the directories of containers.
    operators = {(re.sub("^(/containers/[^/]*).*", r"\1", m[3]), m[5].split(",")[0]) for m in mounts if m[-3] in ("ext4", "btrfs", "devtmpfs")}
    programs = ["/waxvm-ssh"] + ["/waxvm-runc"] * HAS_CONTAINERS
    assert operators == {(p, "ro") for p in programs} | {("/containers/" + os.path.basename(d), "rw") for d in CONTAINER_DIRS}, operators
    # The classic way out of a chroot ends at the tenant's root.
    root = os.stat("/")
    os.chroot("/tmp")
    os.chdir("../" * 32)
    assert os.path.samestat(os.stat("."), root)


@probe
def point4_container_directories_lead_nowhere_else():
    top_subvolume = 5

    def open_inode(folder, inode, subvolume=top_subvolume):
        handle = struct.pack("=IiQQI", 20, 0x4d, inode, subvolume, 0) if HAS_CHECKPOINTS else struct.pack("IiII", 8, 1, inode, 0)
        return call("open_by_handle_at", folder, handle, os.O_DIRECTORY)

    for path in CONTAINER_DIRS:
        alone = mount(0, TENANT_ROOT + path, MS_BIND)
        assert os.path.samestat(os.stat(f"{alone}/.."), os.stat("/tmp"))
        folder = os.open(alone, os.O_RDONLY)
        open_inode(folder, os.stat(alone).st_ino)
        disks_root = 256 if HAS_CHECKPOINTS else 2
        denied(open_inode, folder, disks_root, errors=(EPERM, ESTALE))
        for subvolume in range(256, 300) if HAS_CHECKPOINTS else []:  # the live files and the checkpoints
            for inode in disks_root, disks_root + 1:
                denied(open_inode, folder, inode, subvolume, errors=(EPERM, ESTALE))
        denied(call, "mount", 0, alone, 0, MS_REMOUNT | MS_BIND, 0)  # to allow devices
        denied(call, "mount", 0, alone, 0, MS_REMOUNT | MS_NODEV | MS_NOATIME | MS_RDONLY, 0)  # for the whole disk
        freeze = 0xC0045877
        denied(fcntl.ioctl, folder, freeze)


@probe
def point4_btrfs_takes_no_requests():
    create, snapshot, destroy, search, describe, sync = 0x5000940e, 0x50009417, 0x5000940f, 0xd0009411, 0x81f8943c, 0x9408
    for path in ["/tmp"] + [TENANT_ROOT + path for path in CONTAINER_DIRS]:
        folder = os.open(path, os.O_RDONLY)
        get_flags = 0x80086601
        fcntl.ioctl(folder, get_flags, bytearray(8))
        for request in create, snapshot, destroy, search, describe, sync:
            denied(fcntl.ioctl, folder, request, bytearray(struct.pack("q4088s", folder, b"mine")), errors=[ENOTTY])


@probe
def point5_cgroup_limits_are_the_operators():
    for cgroup in "/sys/fs/cgroup", mount("cgroup2"):
        assert int(read(f"{cgroup}/memory.max")) > 0 and int(read(f"{cgroup}/pids.max")) > 0
        for name, value in ("memory.max", "max"), ("pids.max", "max"), ("cgroup.procs", "0"), ("cgroup.freeze", "0"):
            for folder in [cgroup] + glob.glob(f"{cgroup}/call*") + glob.glob(f"{cgroup}/calls/call-*"):
                denied(write, f"{folder}/{name}", value, errors=(EPERM, EACCES, EBUSY) + (ENOENT,) * (folder != cgroup))


@probe
def point5_cgroups_of_calls_are_the_operators():
    top = "/sys/fs/cgroup"
    calls = top + "/calls" * HAS_CONTAINERS
    denied(os.mkdir, f"{calls}/mine")
    denied(os.rmdir, min(glob.glob(f"{calls}/call-*")))
    for folder in top, calls:
        denied(write, f"{folder}/cgroup.subtree_control", "-memory", errors=(EACCES, EBUSY))
    assert os.path.exists(f"{top}/os") == (HAS_INIT and not HAS_CONTAINERS)
    if HAS_INIT or HAS_CONTAINERS:
        delegated = top if HAS_CONTAINERS else f"{top}/os"
        denied(write, f"{delegated}/cgroup.max.descendants", "max")
        os.mkdir(mine := f"{delegated}/mine-{os.getpid()}")
        write(f"{mine}/cgroup.freeze", "0")
    if HAS_CONTAINERS:  # only then can a process leave its call
        write(f"{mine}/cgroup.procs", "0")
        denied(write, f"{mine}/cgroup.type", "threaded", errors=(EBUSY, EOPNOTSUPP))
    elif HAS_INIT:
        denied(write, f"{mine}/cgroup.procs", "0")


def run(function):
    """Runs a probe in a process of its own, which it may change as it likes."""
    ours, theirs = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.chdir("/")
            call("unshare", NEWNS)
            function()
        except BaseException:
            os.write(theirs, traceback.format_exc().encode())
        os._exit(0)
    os.close(theirs)
    ended = os.waitpid(pid, 0)[1]
    return os.read(ours, 1 << 16).decode() or (f"wait status {ended}" if ended else "")


json.dump({function.__name__: run(function) for function in probes}, sys.stdout)
