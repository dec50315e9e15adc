"""The asynchronous client, which has a transport of its own and watches files by a stream."""

import asyncio
from collections.abc import AsyncIterator

import pytest
from e2b import AsyncSandbox, FilesystemEvent, FilesystemEventType, PtySize, SandboxState

from support import HOUR


@pytest.fixture(scope="module")
async def shared() -> AsyncIterator[AsyncSandbox]:
    async with await AsyncSandbox.create(timeout=HOUR) as sandbox:
        yield sandbox


async def test_commands_run_side_by_side(shared: AsyncSandbox) -> None:
    await shared.commands.run("mkfifo pipe")
    reader, _ = await asyncio.gather(shared.commands.run("cat pipe"), shared.commands.run("echo across >pipe"))
    assert reader.stdout == "across\n"


async def test_many_files_at_once(shared: AsyncSandbox) -> None:
    names = [f"many/below/{n}" for n in range(20)]
    await asyncio.gather(*(shared.files.write(name, name) for name in names))
    assert await asyncio.gather(*(shared.files.read(name) for name in names)) == names


async def test_an_upload_from_a_generator(shared: AsyncSandbox) -> None:
    async def chunks() -> AsyncIterator[bytes]:
        for n in range(100):
            yield bytes([n]) * 10000

    await shared.files.write("generated", chunks())
    assert await shared.files.read("generated", format="bytes") == b"".join([chunk async for chunk in chunks()])


async def test_a_watch_streams_its_events(shared: AsyncSandbox) -> None:
    events: asyncio.Queue[FilesystemEvent] = asyncio.Queue()
    await shared.files.make_dir("watched")
    watch = await shared.files.watch_dir("watched", events.put_nowait)
    await shared.files.write("watched/file", "text")
    event = await events.get()
    await watch.stop()
    assert (event.name, event.type) == ("file", FilesystemEventType.CREATE)


async def test_a_terminal(shared: AsyncSandbox) -> None:
    screen = bytearray()
    shell = await shared.pty.create(PtySize(rows=24, cols=80), screen.extend)
    await shared.pty.send_stdin(shell.pid, b"stty size; exit\n")
    await shell.wait()
    assert b"24 80" in screen


async def test_a_command_outlives_a_pause(shared: AsyncSandbox) -> None:
    cat = await shared.commands.run("cat", background=True, stdin=True, timeout=0)
    await cat.send_stdin("before\n")
    await cat.disconnect()
    assert await shared.pause()
    assert [info.state for info in await AsyncSandbox.list().next_items()] == [SandboxState.PAUSED]
    resumed = await AsyncSandbox.connect(shared.sandbox_id, timeout=HOUR)
    again = await resumed.commands.connect(cat.pid)
    await again.send_stdin("after\n")
    await again.close_stdin()
    assert (await again.wait()).stdout == "before\nafter\n"
