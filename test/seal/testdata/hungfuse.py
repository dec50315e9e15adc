"""Mounts at /mnt a FUSE file system that takes every request after the first, and answers none."""
import ctypes, os, signal, struct

fuse = os.open("/dev/fuse", os.O_RDWR)
options = f"fd={fuse},rootmode=40000,user_id=0,group_id=0,allow_other"
assert ctypes.CDLL(None).mount(b"hung", b"/mnt", b"fuse", 0, options.encode()) == 0
unique = struct.unpack_from("Q", os.read(fuse, 1 << 20), 8)[0]
os.write(fuse, struct.pack("IiQII56x", 80, 0, unique, 7, 31))  # the reply to FUSE_INIT
print("struck", flush=True)
while True:
    try:
        os.read(fuse, 1 << 20)
    except OSError:  # the init has aborted the connection to end a stuck call, and the test still expects to kill this one
        signal.pause()
