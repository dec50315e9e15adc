"""The code interpreter."""

import base64
from collections.abc import Iterator

import pytest
from e2b_code_interpreter.charts import BarChart, LineChart
from e2b_code_interpreter.code_interpreter_sync import Sandbox
from e2b_code_interpreter.models import OutputMessage

from support import HOUR, PATIENCE


@pytest.fixture(scope="module")
def notebook() -> Iterator[Sandbox]:
    with Sandbox.create(timeout=HOUR, envs={"OF_SANDBOX": "shared"}, request_timeout=PATIENCE) as sandbox:
        yield sandbox


def test_state_lasts_from_cell_to_cell(notebook: Sandbox) -> None:
    first, second = notebook.run_code("n = 6"), notebook.run_code("n * 7")
    assert (first.results, first.error, second.text) == ([], None, "42")
    assert first.execution_count is not None
    assert second.execution_count == first.execution_count + 1


def test_output_comes_while_the_cell_runs(notebook: Sandbox) -> None:
    def open_gate(_: OutputMessage) -> None:
        notebook.commands.run("printf opened >/tmp/gate")

    notebook.commands.run("mkfifo /tmp/gate")
    code = "import sys; print('waiting', flush=True); print(open('/tmp/gate').read(), file=sys.stderr)"
    logs = notebook.run_code(code, on_stdout=open_gate).logs
    assert ("".join(logs.stdout), "".join(logs.stderr)) == ("waiting\n", "opened\n")


def test_an_error_has_its_traceback(notebook: Sandbox) -> None:
    error = notebook.run_code("1 / 0").error
    assert error is not None
    assert (error.name, error.value) == ("ZeroDivisionError", "division by zero")
    assert "ZeroDivisionError" in error.traceback


def test_a_cells_variables_last_only_for_the_cell(notebook: Sandbox) -> None:
    code = "import os; os.environ['OF_SANDBOX'], os.getenv('OF_CELL')"
    assert notebook.run_code(code, envs={"OF_CELL": "once"}).text == "('shared', 'once')"
    assert notebook.run_code(code).text == "('shared', None)"


def test_bash(notebook: Sandbox) -> None:
    notebook.files.write("note", "from a file\n")
    notebook.run_code("name=note", language="bash")
    assert "".join(notebook.run_code("cat $name", language="bash").logs.stdout) == "from a file\n"


def test_a_line_chart_has_its_picture_and_its_data(notebook: Sandbox) -> None:
    code = "import matplotlib.pyplot as plt; plt.plot([1, 2], [3, 5], label='up'); plt.title('Growth'); plt.show()"
    [result] = notebook.run_code(code).results
    assert base64.b64decode(result.png or "").startswith(b"\x89PNG")
    assert isinstance(result.chart, LineChart)
    assert result.chart.title == "Growth"
    assert [(line.label, line.points) for line in result.chart.elements] == [("up", [(1, 3), (2, 5)])]


def test_a_bar_chart(notebook: Sandbox) -> None:
    [result] = notebook.run_code("import matplotlib.pyplot as plt; plt.bar(['a', 'b'], [3, 5]); plt.show()").results
    assert isinstance(result.chart, BarChart)
    assert [(bar.label, float(bar.value)) for bar in result.chart.elements] == [("a", 3), ("b", 5)]


def test_contexts_are_apart(notebook: Sandbox) -> None:
    context = notebook.create_code_context(cwd="/tmp")
    assert context.id in [found.id for found in notebook.list_code_contexts()]
    assert notebook.run_code("import os; own = os.getcwd(); own", context=context).text == "/tmp"
    assert notebook.run_code("'own' in globals()").text == "False"
    notebook.restart_code_context(context)
    assert notebook.run_code("'own' in globals()", context=context).text == "False"
    notebook.remove_code_context(context)
    assert context.id not in [found.id for found in notebook.list_code_contexts()]


def test_state_outlives_a_pause(notebook: Sandbox) -> None:
    notebook.run_code("kept = 42")
    assert notebook.pause()
    notebook.connect(timeout=HOUR)
    assert notebook.run_code("kept").text == "42"


def test_a_copy_keeps_the_state_and_has_its_own_variables(notebook: Sandbox) -> None:
    notebook.run_code("import os; copied = 42")
    snapshot = notebook.create_snapshot().snapshot_id
    with Sandbox.create(snapshot, timeout=HOUR, envs={"OF_SANDBOX": "new"}, request_timeout=PATIENCE) as copy:
        assert copy.run_code("copied, os.environ['OF_SANDBOX']").text == "(42, 'new')"
    assert Sandbox.delete_snapshot(snapshot)
