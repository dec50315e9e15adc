"""The desktop."""

import io
from collections.abc import Iterator

import pytest
from e2b_desktop.main import Sandbox
from PIL import Image

from support import HOUR, PATIENCE, output, poll_until, visit


@pytest.fixture(scope="module")
def desktop() -> Iterator[Sandbox]:
    with Sandbox.create(resolution=(800, 600), timeout=HOUR, request_timeout=PATIENCE) as sandbox:
        yield sandbox


def test_a_screenshot_has_the_screens_size(desktop: Sandbox) -> None:
    assert desktop.get_screen_size() == (800, 600)
    assert Image.open(io.BytesIO(desktop.screenshot())).size == (800, 600)


def test_the_mouse_moves(desktop: Sandbox) -> None:
    desktop.move_mouse(123, 234)
    assert desktop.get_cursor_position() == (123, 234)


def test_keys_reach_a_window(desktop: Sandbox) -> None:
    output(desktop, "mkfifo typed")
    desktop.commands.run(
        "xfce4-terminal -T Typing -x sh -c 'head -n 1 >typed'", background=True, timeout=0
    ).disconnect()
    # The window manager may still be starting, and a search fails if any window closes during it.
    activate = "xdotool search --onlyvisible --name Typing windowactivate getwindowfocus getwindowname; true"
    poll_until("the window has the focus", lambda: output(desktop, activate) == "Typing\n")
    assert desktop.get_window_title(desktop.get_current_window_id()) == "Typing"
    desktop.write("hello")
    desktop.press("enter")
    assert output(desktop, "cat typed") == "hello\n"


def test_the_stream_serves_its_viewer(desktop: Sandbox) -> None:
    desktop.stream.start()
    assert desktop.stream.get_url().startswith(f"https://{desktop.get_host(6080)}/vnc.html")
    assert "noVNC" in visit(desktop, 6080, "/vnc.html", desktop.traffic_access_token).text
    desktop.stream.stop()
