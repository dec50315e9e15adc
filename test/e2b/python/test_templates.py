"""Template.build: steps, the start command, the cache, tags, failures and registries."""

import os
from collections.abc import Iterator
from pathlib import Path

import pytest
from e2b import BuildException, Sandbox, SandboxException, Template, wait_for_file, wait_for_port
from e2b.template.main import TemplateBuilder, TemplateClass

from support import HOUR, output, waxvm

REGISTRY = os.environ["REGISTRY"]
DEBIAN = f"{REGISTRY}/debian:slim"

ODD_TEXT = "a 'b' \"c\" \\d\\\\ `e` $(f) $ <<EOF\nRUN false\r\n# é\\"
"""Text that a Dockerfile or a shell would act on."""

STAMP = "cat /proc/sys/kernel/random/uuid"
"""A command that shows whether its step has run again."""


def build(template: TemplateClass, name: str, skip_cache: bool = False) -> str:
    """Builds a template, and returns its log."""
    log: list[str] = []
    Template.build(
        template,
        name,
        cpu_count=1,
        memory_mb=256,
        skip_cache=skip_cache,
        on_build_logs=lambda entry: log.append(entry.message),
    )
    return "\n".join(log)


def output_in(template: str, command: str) -> str:
    with Sandbox.create(template, timeout=HOUR) as sandbox:
        return output(sandbox, command)


@pytest.fixture(autouse=True)
def listed_registry() -> None:
    waxvm("project", "update", "team", "--registry", "none", "--registry", REGISTRY)


@pytest.fixture(scope="module")
def app(tmp_path_factory: pytest.TempPathFactory) -> Iterator[str]:
    """Builds the template "app", with each kind of step, and gives its log."""
    waxvm("project", "update", "team", "--registry", REGISTRY)
    context = tmp_path_factory.mktemp("context")
    (context / "src/lib").mkdir(parents=True)
    (context / "src/lib/code").write_text("code\n")
    (context / "src/link").symlink_to("/etc/passwd")
    (context / "it's $odd.txt").write_text("odd\n")
    template = (
        Template(file_context_path=context)
        .from_image(DEBIAN)
        .copy("src/*", "in-home")
        .run_cmd('echo "$(whoami) in $PWD" | tee first')
        .set_envs({"ODD": ODD_TEXT, "LONGER": "$OF_IMAGE:${OF_IMAGE}"})
        .set_user("maker")
        .set_workdir("/app/`$OF_IMAGE` $(a)")
        .copy("it's $odd.txt", "../docs/", user="root", mode=0o640)
        .run_cmd("whoami >/second", user="root")
        .set_start_cmd("whoami >started; echo serving; exec sleep infinity", wait_for_file("started"))
    )
    yield build(template, "app")
    assert Template.delete("app")


def test_a_sandbox_has_what_the_steps_made(app: str) -> None:
    assert "[2/7] RUN echo" in app
    assert "user in /home/user" in app
    assert "serving" in app
    with Sandbox.create("app", timeout=HOUR) as sandbox:
        info = sandbox.get_info()
        assert (info.template_id, info.cpu_count, info.memory_mb) == ("app", 1, 256)
        assert (
            output(sandbox, 'printf "%s|" "$ODD" "$LONGER" "$PWD" "$(whoami)"')
            == f"{ODD_TEXT}|yes:yes|/app/`yes` $(a)|maker|"
        )
        assert output(sandbox, "cat /home/user/first /second started") == "user in /home/user\nroot\nmaker\n"
        assert output(sandbox, "stat -c '%U:%G %a %N' . ../docs/* /home/user/in-home/{lib/code,link}").splitlines() == [
            "maker:maker 755 '.'",
            "root:root 640 '../docs/it'\\''s $odd.txt'",
            "user:user 644 '/home/user/in-home/lib/code'",
            "user:user 777 '/home/user/in-home/link' -> '/etc/passwd'",
        ]
        assert (
            sandbox.commands.run("sudo ls -d /.template* /run/template* 2>&- || sudo whoami", user="user").stdout
            == "root\n"
        )


def test_each_sandbox_has_the_start_commands_process(app: str) -> None:
    started = 'cut -d" " -f1,22 "/proc/$(pgrep -x sleep)/stat"'  # its ID and its start time
    assert output_in("app", started) == output_in("app:default", started)
    assert Template.exists("app")
    assert Sandbox.list_snapshots().next_items() == []


def test_a_template_starts_from_another(app: str) -> None:
    log = build(Template().from_template("app").run_cmd('rm started; echo "$(whoami) $PWD $LONGER" >child'), "child")
    assert "serving" in log
    assert output_in("child", "cat child started") == "maker /app/`yes` $(a) yes:yes\nmaker\n"
    assert Template.delete("child")


def test_the_cache_and_tags(tmp_path: Path) -> None:
    (tmp_path / "file").write_text("text")

    def first_steps() -> TemplateBuilder:
        return Template(file_context_path=tmp_path).from_image(DEBIAN).copy("file", "file").run_cmd(f"{STAMP} >one")

    def stamps(name: str) -> list[str]:
        return output_in(name, "cat one two").split()

    build(first_steps().run_cmd(f"{STAMP} >two"), "cached:v1")
    assert Template.exists("cached")
    with pytest.raises(SandboxException, match="404"):
        Sandbox.create("cached")
    assert Template.assign_tags("cached:v1", ["default", "Stable"]).tags == ["default", "stable"]
    one, two = stamps("cached")

    assert "Skipping upload" in build(first_steps().skip_cache().run_cmd(f"{STAMP} >two"), "cached")
    assert [stamp in (one, two) for stamp in stamps("cached")] == [True, False]
    assert stamps("cached:stable") == [one, two]
    builds = {tag.tag: tag.build_id for tag in Template.get_tags("cached")}
    assert builds["v1"] == builds["stable"] != builds["default"]

    build(first_steps().run_cmd(f"{STAMP} >two"), "cached", skip_cache=True)
    assert one not in stamps("cached")
    Template.remove_tags("cached", ["v1", "stable"])
    assert [tag.tag for tag in Template.get_tags("cached")] == ["default"]
    assert builds["v1"] not in waxvm("snapshot", "ls")
    assert builds["default"] not in waxvm("snapshot", "ls")

    assert Template.delete("cached")
    assert not Template.exists("cached")
    assert "cached" not in waxvm("snapshot", "ls") + waxvm("image", "ls")


def test_the_default_base_and_a_server() -> None:
    build(
        Template().from_base_image().set_start_cmd("sleep 3; python3 -m http.server 8000", wait_for_port(8000)),
        "server",
    )
    assert output_in("server", "whoami; curl -so /dev/null -w '%{http_code}' localhost:8000/.bashrc") == "user\n200"
    assert Template.delete("server")


def test_a_failure_names_its_step_and_keeps_the_last_build(app: str) -> None:
    template = Template().from_image(DEBIAN).run_cmd("true")
    template = template.run_cmd("echo last words; curl -sS https://other.example.com")
    with pytest.raises(
        BuildException, match=r"(?s)\[2/2\] RUN echo last.*last words.*other\.example\.com.*project update --allow"
    ) as caught:
        Template.build(template, "app")
    assert "last words" in str(caught.traceback[-1].statement)
    assert output_in("app", "cat /second") == "root\n"


def test_a_start_command_that_fails() -> None:
    with pytest.raises(BuildException, match=r"start command failed.*status 7.*no port"):
        build(Template().from_image(DEBIAN).set_start_cmd("echo no port; exit 7", wait_for_port(1)), "broken")
    assert not Template.exists("broken")


def test_only_listed_registries() -> None:
    with pytest.raises(BuildException, match=r"private address.*--registry"):
        build(Template().from_image(f"{REGISTRY}/moved/debian:slim"), "pulled")
    waxvm("project", "update", "team", "--registry", "none")
    for image, registry in (DEBIAN, REGISTRY), ("ubuntu:22.04", "docker.io"), ("/etc", "docker.io"):
        with pytest.raises(
            BuildException, match=f'may not pull from "{registry}".*--registry|nor a registry reference'
        ):
            build(Template().from_image(image), "pulled")


def test_the_hosts_credentials_need_a_grant() -> None:
    image = f"{REGISTRY}/private/debian:slim"
    with pytest.raises(BuildException, match="denied access"):
        build(Template().from_image(image), "pulled")
    with pytest.raises(BuildException, match=r"RUN exit 9"):  # so it has been pulled
        build(Template().from_image(image, "reader", "secret").run_cmd("exit 9"), "pulled")
    waxvm("project", "update", "team", "--registry", f"{REGISTRY},credentials")
    with pytest.raises(BuildException, match=r"RUN exit 9"):
        build(Template().from_image(image).run_cmd("exit 9"), "pulled")
