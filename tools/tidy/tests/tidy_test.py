"""The clang-tidy step of tools/lint, on small sources of its own."""

import subprocess

import provision
import pytest

from tools.tidy import exemptions, runner, units

UNBRACED = "inline int Sign(int x) {\n  if (x < 0) return -1;\n  return 1;\n}\n"
# A query that clang-tidy cannot parse matches nothing, so each custom check has a case.
FAULTS = {
    "readability-braces-around-statements": "if (x) Act();",
    "readability-isolate-declaration": "int a = x, b = x;",
    "readability-identifier-naming": "int camelCase = x;",
    "bugprone-assignment-in-if-condition": "if ((x = Next())) {}",
    "bugprone-integer-division": "double half = 1.0 * (x / 2);",
    "custom-assignment-in-loop-condition": "while ((x = Next())) {}",
    "custom-comma-operator": "x = (Act(), 1);",
    "custom-conditional-statement": "x ? Act() : Act();",
}


def function(body):
    return f"void Act();\nint Next();\nvoid Run(int x) {{\n  {body}\n}}\n"


@pytest.fixture
def prepare(tmp_path):
    """Writes files, and gives the arguments with which the runner checks those whose names begin with "new"."""
    gcc = str(provision.conda() / "bin/x86_64-conda-linux-gnu-gcc")

    def prepare(texts, flags=()):
        for name, text in texts.items():
            (tmp_path / name).write_text(text)
        sources = [path.name for path in tmp_path.glob("*.cc")]
        commands = {name: [gcc, "-std=c++20", "-Werror", *flags, "-c", name, "-o", "out.o"] for name in sources}
        new = [path.name for path in tmp_path.glob("new*")]
        return units.choose(units.scan(tmp_path, commands), new), tmp_path / "cache"

    return prepare


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_fails_each_time(name, prepare, capsys):
    arguments = prepare({"new.cc": function(FAULTS[name])})
    for _ in range(2):
        assert not runner.check(*arguments)
        assert f"[{name},-warnings-as-errors]" in capsys.readouterr().out


def test_folds_and_lambdas_are_not_taken_for_faults(prepare):
    body = "[](auto... each) { (Act(), ..., void(each)); }(1, 2);\n  while ([&] { x = Next(); return x; }()) {}"
    assert runner.check(*prepare({"new.cc": function(body)}))


def test_an_old_header_is_not_reported(prepare):
    assert runner.check(*prepare({"old.h": UNBRACED, "new.cc": '#include "old.h"\n'}))


def test_a_new_header_is_checked_through_an_old_source(prepare, capsys):
    assert not runner.check(*prepare({"new.h": UNBRACED, "old.cc": '#include "new.h"\n' + function("if (x) Act();")}))
    output = capsys.readouterr().out
    assert output.startswith("new.h:2:") and "old.cc" not in output


def test_a_file_that_nothing_compiles_is_named(prepare, capsys):
    chosen, _ = prepare({"new.cc": "", "new.h": ""})
    assert not units.check_compiled(chosen, ["new.cc", "new.h"])
    assert capsys.readouterr().out.startswith("new.h: no Bazel target")


def test_a_pass_is_cached_until_an_include_a_flag_or_the_configuration_changes(prepare, capsys, monkeypatch, tmp_path):
    arguments = prepare({"old.h": "", "new.cc": f'#include "old.h"\n#ifdef FAULT\n{UNBRACED}#endif\nvoid Act();\n'})
    for cached in (0, 1):
        assert runner.check(*arguments)
        assert f"{cached} cached" in capsys.readouterr().out
    assert not runner.check(*prepare({}, ["-DFAULT"]))
    assert not runner.check(*prepare({"old.h": "#define FAULT\n"}))

    stricter = tmp_path / "stricter.yaml"
    stricter.write_text(runner.CONFIG.read_text().replace("FunctionCase: CamelCase", "FunctionCase: lower_case"))
    monkeypatch.setattr(runner, "CONFIG", stricter)
    assert not runner.check(*prepare({"old.h": ""}))


def test_a_shared_header_is_fixed_once_and_old_files_are_left_alone(prepare, tmp_path):
    old = function("if (x) Act();")
    source = '#include "new.h"\n#include "old.h"\n'
    arguments = prepare(
        {"new.h": UNBRACED, "old.h": f"namespace {{\n{old}}}\n", "new_1.cc": source, "new_2.cc": source}
    )
    runner.fix(*arguments)
    assert runner.check(*arguments)
    assert (tmp_path / "new.h").read_text().count("{") == 2
    assert old in (tmp_path / "old.h").read_text()


def test_the_exemptions_only_shrink(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(exemptions, "LIST", tmp_path / "exempt.txt")
    exemptions.LIST.write_text("# A comment.\nold.cc\ngone.cc\n")
    assert not exemptions.check({"old.cc"})
    assert "gone.cc no longer exists" in capsys.readouterr().out
    exemptions.prune({"old.cc"})
    assert exemptions.check({"old.cc"})

    # Against a baseline that lacks the file.
    subprocess.run(["git", "init", "--quiet"], check=True)
    monkeypatch.setattr(exemptions, "BASELINE", subprocess.check_output(["git", "write-tree"], text=True).strip())
    assert not exemptions.check({"old.cc"})
    assert "old.cc was added after" in capsys.readouterr().out
