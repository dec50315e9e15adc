"""Tests the server of stock:e2b-code-interpreter over HTTP. It runs in the guest, beside the server."""

# ruff: noqa: PT009  # the guest has unittest, but not pytest

import base64
import http.client
import json
import unittest
from typing import Any

Line = dict[str, Any]


def send(method: str, path: str, body: object = None) -> http.client.HTTPResponse:
    connection = http.client.HTTPConnection("127.0.0.1", 49999, timeout=600)
    connection.request(method, path, None if body is None else json.dumps(body))
    return connection.getresponse()


def call(method: str, path: str, body: object = None) -> Any:
    with send(method, path, body) as response:
        return json.load(response)


def start(code: str, **fields: object) -> http.client.HTTPResponse:
    """Returns once the execution is in its queue."""
    return send("POST", "/execute", {"code": code, **fields})


def read(response: http.client.HTTPResponse) -> list[Line]:
    with response:
        return [json.loads(line) for line in response.read().splitlines()]


def run(code: str, **fields: object) -> list[Line]:
    return read(start(code, **fields))


def of_type(kind: str, lines: list[Line]) -> list[Line]:
    return [line for line in lines if line["type"] == kind]


def printed(lines: list[Line], stream: str = "stdout") -> str:
    return "".join(line["text"] for line in of_type(stream, lines))


def error_names(lines: list[Line]) -> list[str]:
    return [line["name"] for line in of_type("error", lines)]


def result(code: str, **fields: object) -> Line:
    lines = run(code, **fields)
    if not of_type("result", lines):
        raise AssertionError(f"no result in {lines}")
    return of_type("result", lines)[-1]


def await_output(response: http.client.HTTPResponse) -> None:
    while json.loads(response.readline())["type"] != "stdout":
        pass


def abandon(code: str, **fields: object) -> None:
    """Disconnects once the code has printed something."""
    with start(code, **fields) as response:
        await_output(response)


def chart(code: str) -> Any:
    return result(f"import matplotlib.pyplot as plt, pandas as pd\n{code}\nplt.show()")["chart"]


class Python(unittest.TestCase):
    def test_output(self) -> None:
        lines = run("import sys; print('é\\u2028'); print('no', file=sys.stderr); display(1); 'a\\nb'")
        self.assertEqual((printed(lines), printed(lines, "stderr")), ("é\u2028\n", "no\n"))
        results = [(line["text"], line["is_main_result"]) for line in of_type("result", lines)]
        self.assertEqual(results, [("1", False), ("a\nb", True)])

    def test_output_of_programs(self) -> None:
        for options in ("", ", stdout=sys.stdout"):
            lines = run(f"import subprocess, sys; subprocess.run('yes é | head -n 99999', shell=True{options});")
            self.assertEqual((len(printed(lines)), set(printed(lines))), (2 * 99999, {"é", "\n"}))

    def test_burst_of_output(self) -> None:
        self.assertEqual(printed(run("for _ in range(2500): print(end='x', flush=True)")), "x" * 2500)

    def test_error(self) -> None:
        (error,) = of_type("error", run("1 / 0"))
        self.assertEqual((error["name"], error["value"]), ("ZeroDivisionError", "division by zero"))
        self.assertIn("1 / 0", error["traceback"])
        self.assertNotIn("\x1b", error["traceback"])

    def test_exit_keeps_the_kernel(self) -> None:
        self.assertEqual(error_names(run("kept = 3; exit(1)")), ["SystemExit"])
        self.assertEqual(result("kept")["text"], "3")

    def test_variables(self) -> None:
        code = "import os; [os.getenv('HOME'), os.getenv('NEW')]"
        self.assertEqual(result(code, env_vars={"HOME": "a", "NEW": "'\n"})["json"], ["a", "'\n"])
        self.assertEqual(result(code)["json"], ["/home/user", None])

    def test_formats(self) -> None:
        got = result("display({'text/html': '<b>', 'text/x-own': 'own'}, raw=True)")
        self.assertEqual((got["html"], got["extra"]), ("<b>", {"text/x-own": "own"}))
        self.assertNotIn("json", result("[object()]"))

    def test_data_frame(self) -> None:
        got = result("import pandas as pd; pd.DataFrame({'n': [0.1, None], 1: pd.to_datetime(['2020-01-02', None])})")
        self.assertEqual(got["data"], {"n": [0.1, None], "1": ["2020-01-02T00:00:00", None]})
        self.assertNotIn("data", result("pd.DataFrame({'n': range(1_000_001)})"))

    def test_images(self) -> None:
        for use in ("", ".show()", ".save('/tmp/image.jpg')"):
            png = result(f"from PIL import Image; Image.new('RGB', (2, 2)){use}")["png"]
            self.assertEqual(base64.b64decode(png, validate=True)[1:4], b"PNG")


class Charts(unittest.TestCase):
    def test_line(self) -> None:
        got = chart("plt.plot(['a', 'b'], [1, float('nan')], label='l'); plt.axhline(0); plt.ylabel('Mass (kg)')")
        self.assertEqual((got["type"], got["x_scale"], got["y_unit"]), ("line", "categorical", "kg"))
        self.assertEqual(got["elements"], [{"label": "l", "points": [["a", 1], ["b", None]]}])

    def test_dates(self) -> None:
        for plot in ("s.plot()", "plt.plot(s)"):
            got = chart(f"s = pd.Series([1, 2], pd.date_range('2020-01-01', periods=2)); {plot}")
            self.assertEqual((got["x_scale"], got["elements"][0]["points"][1][0][:13]), ("datetime", "2020-01-02T00"))

    def test_scatter(self) -> None:
        got = chart("plt.colorbar(plt.scatter([1, 2], [3, 4], c=[5, 6])); plt.yscale('log')")
        self.assertEqual((got["type"], got["y_scale"]), ("scatter", "log"))
        self.assertEqual(got["elements"][0]["points"], [[1, 3], [2, 4]])

    def test_bars(self) -> None:
        for kind in ("bar", "barh"):
            got = chart(f"pd.DataFrame({{'g': [1, 2], 'h': [3, -4]}}, ['a', 'b']).plot.{kind}()")
            bars = [(bar["label"], bar["group"], bar["value"]) for bar in got["elements"]]
            self.assertEqual(bars, [("a", "g", 1), ("b", "g", 2), ("a", "h", 3), ("b", "h", -4)])

    def test_boxes(self) -> None:
        numbers = {"min": 1, "first_quartile": 2, "median": 3, "third_quartile": 4, "max": 4, "outliers": [50]}
        for options in ("", "vert=False, patch_artist=True", "notch=True, showmeans=True, showcaps=False"):
            got = chart(f"plt.boxplot([[1, 2, 3, 4, 50]] * 2, labels=['a', 'b'], {options})")
            self.assertEqual(got["elements"], [{"label": "a", **numbers}, {"label": "b", **numbers}])

    def test_superchart(self) -> None:
        got = chart("_, (a, b) = plt.subplots(2); a.pie([9, 1], labels=['x', 'y']); b.imshow([[1]]); plt.suptitle('T')")
        self.assertEqual((got["type"], got["title"]), ("superchart", "T"))
        pie, picture = got["elements"]
        self.assertEqual([(part["label"], part["angle"]) for part in pie["elements"]], [("x", 324), ("y", 36)])
        self.assertEqual(picture["type"], "unknown")


class Bash(unittest.TestCase):
    def test_state(self) -> None:
        run("cd /code; declare x=1; f() { echo $x $PWD; }; PS1=prompt; cat", language="bash")
        lines = run("f; printf no >&2; false", language="bash")
        self.assertEqual((printed(lines), printed(lines, "stderr")), ("1 /code\n", "no"))
        self.assertEqual(error_names(lines), ["ExitStatus"])

    def test_variables(self) -> None:
        text = "$(id) '\t\n!! é" * 5000
        self.assertEqual(printed(run("printenv V", language="bash", env_vars={"V": text})), text + "\n")
        self.assertEqual(printed(run("echo ${V-unset}", language="bash")), "unset\n")

    def test_syntax_error_and_exit(self) -> None:
        run("y=1", language="bash")
        self.assertEqual(error_names(run("echo 'open", language="bash")), ["ExitStatus"])
        lines = run("echo $y; exit 7", language="bash")
        self.assertEqual((printed(lines), of_type("error", lines)[0]["value"]), ("1\n", "7"))
        self.assertEqual(printed(run("echo ${y-unset}", language="bash")), "unset\n")

    def test_interrupt(self) -> None:
        for wait in ("sleep 600", ":"):
            code = f"z=1; f() {{ while :; do {wait}; done; }}; echo; f; z=2"
            abandon(code, language="bash", env_vars={"ONCE": "1"})
            self.assertEqual(printed(run("echo $z ${ONCE-unset}", language="bash")), "1 unset\n")


class Contexts(unittest.TestCase):
    def test_life(self) -> None:
        context = call("POST", "/contexts", {"cwd": "/code"})
        path, inside = f"/contexts/{context['id']}", {"context_id": context["id"]}
        self.assertEqual(call("GET", "/contexts")[-1], {"id": context["id"], "language": "python", "cwd": "/code"})
        self.assertEqual(result("import os, time; only_here = os.getcwd(); only_here", **inside)["text"], "/code")
        self.assertEqual(error_names(run("only_here")), ["NameError"])
        running = start("print(); time.sleep(600)", **inside)
        await_output(running)
        call("POST", path + "/restart")
        self.assertEqual(error_names(read(running)), ["ContextClosed"])
        lines = run("only_here", **inside)
        self.assertEqual((error_names(lines), lines[0].get("execution_count", 1)), (["NameError"], 1))
        call("DELETE", path)
        self.assertNotIn(context, call("GET", "/contexts"))

    def test_queue_and_interrupt(self) -> None:
        with start("import time; order = []; print(); time.sleep(600)") as first:
            await_output(first)
            waiting = [start(f"order.append({number})") for number in range(64)]
            with start("pass") as refused:
                self.assertEqual(refused.status, 429)
            waiting.pop().close()
        for response in waiting:
            read(response)
        self.assertEqual(result("order")["json"], list(range(63)))

    def test_kernel_that_ignores_interrupts(self) -> None:
        abandon("import signal, time; signal.signal(signal.SIGINT, signal.SIG_IGN); print(); time.sleep(600)")
        self.assertEqual(error_names(run("signal")), ["NameError"])

    def test_kernel_that_dies(self) -> None:
        self.assertEqual(error_names(run("import os; os._exit(3)")), ["KernelDied"])
        self.assertEqual(result("1 + 1")["text"], "2")

    def test_too_much_output(self) -> None:
        lines = run("import time; kept = 5; print('\\1' * (11 << 20), flush=True); time.sleep(600)")
        self.assertEqual(error_names(lines), ["OutputTooLarge"])
        self.assertEqual(result("kept")["text"], "5")

    def test_too_many(self) -> None:
        for _ in range(16 - len(call("GET", "/contexts"))):
            self.addCleanup(call, "DELETE", "/contexts/" + call("POST", "/contexts", {"language": "bash"})["id"])
        with send("POST", "/contexts") as response:
            self.assertEqual(response.status, 409)

    def test_refusals(self) -> None:
        for path, body, status, says in (
            ("/execute", {"code": "1", "language": "java"}, 400, "'java' is not supported"),
            ("/execute", {"code": "1", "context_id": "none"}, 404, "no context 'none'"),
            ("/execute", {"code": "1", "env_vars": {"a;b": ""}}, 400, "not a valid name"),
            ("/execute", {"code": 1}, 400, "must be a string"),
            ("/execute", {"code": " " * (16 << 20)}, 413, "16 MiB"),
            ("/contexts", {"cwd": "/missing"}, 400, "not a directory"),
        ):
            with self.subTest(says), send("POST", path, body) as response:
                self.assertEqual(response.status, status)
                self.assertIn(says, response.read().decode())


if __name__ == "__main__":
    unittest.main(verbosity=2)
