"""Files: reading and writing, directories, metadata, watching and signed URLs."""

import hashlib
import io
import random
from datetime import UTC, datetime

import pytest
from e2b import (
    FileNotFoundException,
    FilesystemEvent,
    FilesystemEventType,
    FileType,
    InvalidArgumentException,
    Sandbox,
    WatchHandle,
)

from support import HOUR, output, poll_until, web


def test_write_makes_parents_and_replaces(sandbox: Sandbox) -> None:
    sandbox.files.write("new/deep/a é.txt", "the longer first text")
    written = sandbox.files.write("new/deep/a é.txt", "héllo")
    assert (written.name, written.type, written.path) == ("a é.txt", FileType.FILE, "/home/user/new/deep/a é.txt")
    assert sandbox.files.read("~/new/deep/a é.txt") == "héllo"
    assert output(sandbox, "stat -c %U:%G:%a new new/deep/*") == "user:user:755\nuser:user:644\n"


@pytest.mark.parametrize("way", ["form", "stream", "gzip"])
def test_large_content_is_whole(sandbox: Sandbox, folder: str, way: str) -> None:
    content, path = random.Random(way).randbytes(5 << 20), f"{folder}/large"
    sandbox.files.write(path, content if way == "form" else io.BytesIO(content), gzip=way == "gzip")
    assert output(sandbox, f"sha256sum <'{path}'").split()[0] == hashlib.sha256(content).hexdigest()
    assert b"".join(sandbox.files.read(path, format="stream", gzip=way == "gzip")) == content


def test_several_files_in_one_request(sandbox: Sandbox, folder: str) -> None:
    paths = [f"{folder}/one", f"{folder}/below/empty"]
    written = sandbox.files.write_files([{"path": paths[0], "data": "1"}, {"path": paths[1], "data": b""}])
    assert [info.path for info in written] == paths
    assert [sandbox.files.read(path) for path in paths] == ["1", ""]


def test_operations_bypass_permissions_and_the_user_owns_what_is_new(sandbox: Sandbox) -> None:
    sandbox.files.write("secret", "root's", user="root")
    sandbox.files.write("/root/gift", "")
    assert [sandbox.files.get_info(path).owner for path in ("/root/secret", "/root/gift")] == ["root", "user"]
    output(sandbox, "sudo chmod 0 /root/secret")
    assert sandbox.files.read("/root/secret") == "root's"


def test_info(sandbox: Sandbox, folder: str) -> None:
    output(sandbox, f"cd {folder}; printf 12345 >file; chmod 640 file; touch -d @1700000000 file; ln -s file link")
    info = sandbox.files.get_info(f"{folder}/file")
    assert (info.name, info.type, info.size, info.mode) == ("file", FileType.FILE, 5, 0o640)
    assert (info.permissions, info.owner, info.group) == ("-rw-r-----", "user", "user")
    assert info.modified_time == datetime.fromtimestamp(1700000000, UTC)
    link = sandbox.files.get_info(f"{folder}/link")
    assert (link.type, link.symlink_target, link.symlink_target_type) == (
        FileType.SYMLINK,
        f"{folder}/file",
        FileType.FILE,
    )


def test_directories(sandbox: Sandbox, folder: str) -> None:
    def below(depth: int) -> list[str]:
        return [entry.path.removeprefix(folder) for entry in sandbox.files.list(folder, depth=depth)]

    assert sandbox.files.make_dir(f"{folder}/a/b/c")
    assert not sandbox.files.make_dir(f"{folder}/a/b")
    sandbox.files.write(f"{folder}/z", "")
    assert below(1) == ["/a", "/z"]
    assert below(2) == ["/a", "/a/b", "/z"]
    moved = sandbox.files.rename(f"{folder}/a/b", f"{folder}/m")
    assert (moved.path, moved.type) == (f"{folder}/m", FileType.DIR)
    assert below(9) == ["/a", "/m", "/m/c", "/z"]
    sandbox.files.remove(f"{folder}/m")
    assert below(9) == ["/a", "/z"]


def test_errors(sandbox: Sandbox, folder: str) -> None:
    missing = f"{folder}/missing"
    assert not sandbox.files.exists(missing)
    for operation in (sandbox.files.read, sandbox.files.get_info, sandbox.files.list, sandbox.files.watch_dir):
        with pytest.raises(FileNotFoundException, match="missing"):
            operation(missing)
    with pytest.raises(FileNotFoundException):
        sandbox.files.rename(missing, f"{folder}/other")
    with pytest.raises(InvalidArgumentException, match="directory"):
        sandbox.files.read(folder)
    with pytest.raises(InvalidArgumentException, match="directory"):
        sandbox.files.write(folder, "")


def test_metadata_stays_with_a_file_until_the_next_write(sandbox: Sandbox, folder: str) -> None:
    metadata = {"author": "Ada L.", "step": "1"}
    assert sandbox.files.write(f"{folder}/old", "", metadata=metadata).metadata == metadata
    output(sandbox, f"mv {folder}/old {folder}/new")
    assert [entry.metadata for entry in sandbox.files.list(folder)] == [metadata]
    sandbox.files.write(f"{folder}/new", "", metadata={"step": "2"})
    assert sandbox.files.get_info(f"{folder}/new").metadata == {"step": "2"}


def test_a_write_through_a_link_replaces_the_targets_metadata(sandbox: Sandbox, folder: str) -> None:
    sandbox.files.write(f"{folder}/target", "old", metadata={"old": "1"})
    output(sandbox, f"ln -s target {folder}/link")
    sandbox.files.write(f"{folder}/link", "new", metadata={"new": "2"})
    assert sandbox.files.read(f"{folder}/target") == "new"
    assert sandbox.files.get_info(f"{folder}/target").metadata == {"new": "2"}


def events_until_end(watch: WatchHandle) -> list[FilesystemEvent]:
    """Returns a watch's events, up to the creation of the directory "end", and stops the watch."""
    events: list[FilesystemEvent] = []

    def has_ended() -> bool:
        events.extend(watch.get_new_events())
        return any(event.name == "end" for event in events)

    poll_until("the last event has come", has_ended)
    watch.stop()
    return events


def test_watch_reports_each_kind_of_change(sandbox: Sandbox, folder: str) -> None:
    sandbox.files.make_dir(f"{folder}/below")
    watch = sandbox.files.watch_dir(folder)
    output(sandbox, f"cd {folder}; echo >a; chmod 600 a; mv a b; rm b; echo >below/unseen; mkdir end")
    assert [(event.name, event.type.value) for event in events_until_end(watch)] == [
        ("a", "create"),
        ("a", "write"),
        ("a", "chmod"),
        ("a", "rename"),
        ("b", "create"),
        ("b", "remove"),
        ("end", "create"),
    ]


def test_a_recursive_watch_with_entries(sandbox: Sandbox, folder: str) -> None:
    sandbox.files.make_dir(f"{folder}/below")
    watch = sandbox.files.watch_dir(folder, recursive=True, include_entry=True)
    output(sandbox, f"cd {folder}; printf 123 >below/file; mkdir end")
    [write] = [event for event in events_until_end(watch) if event.type == FilesystemEventType.WRITE]
    assert write.entry is not None
    assert (write.name, write.entry.path, write.entry.size) == ("below/file", f"{folder}/below/file", 3)


def test_signed_urls_need_no_other_credential(sandbox: Sandbox, folder: str) -> None:
    path = f"{folder}/a b+c"
    upload = web.post(sandbox.upload_url(path, user="root", use_signature_expiration=HOUR), files={"file": b"signed"})
    assert upload.status_code == 200
    assert sandbox.files.get_info(path).owner == "root"
    assert web.get(sandbox.download_url(path)).text == "signed"


def test_a_signature_covers_the_path_the_operation_and_the_time(sandbox: Sandbox, folder: str) -> None:
    path = f"{folder}/first"
    sandbox.files.write_files([{"path": path, "data": "kept"}, {"path": f"{folder}/other", "data": ""}])
    url = sandbox.download_url(path)
    assert web.get(url.replace("first", "other")).status_code == 401
    assert web.get(url.partition("&signature")[0]).status_code == 401
    assert web.get(sandbox.download_url(path, use_signature_expiration=-10)).status_code == 401
    assert web.post(url, files={"file": b"replaced"}).status_code == 401
    assert web.get(url).text == "kept"
