"""Faults of the kinds that model authors report, with every check on but `nonfinite-any`."""

from pathlib import Path

import pytest

from checking import ALL_BUT_ANY, assert_stopped_as_marked, check, marks_of, session_for

CASES = sorted((Path(__file__).parent / "cases").glob("*.py"))


def framework_of(case):
    return "pytorch" if "torch" in case.name else "jax" if "jax" in case.name else "tensorflow"


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.stem)
def test_unattended(python, write, case):
    script = write(case.read_text())
    outcome = check(python, script, *(word for name in ALL_BUT_ANY for word in ("--check", name)))
    found = [(f"{each['check']} {each['pass']}", each["file"], each["line"]) for each in outcome.findings]
    if case.name.startswith("healthy"):
        assert (outcome.code, found) == (0, []), outcome
    else:
        assert found == [(marks_of(script)["expect"], str(script.path), script.line("# expect:"))], outcome
        assert outcome.code == 1 and script.lines[script.line("# expect:") - 1] in outcome.stdout


@pytest.mark.parametrize(
    "case",
    [
        pytest.param(case, id=case.stem, marks=pytest.mark.xdist_group(f"checks in {framework_of(case)}"))
        for case in sorted(CASES, key=framework_of)
    ],
)
def test_under_f5(shared_sessions, debug, python, write, case):
    # It switches version 2 off for good.
    if case.name.startswith("tf1"):
        script = write(case.read_text())
        d = debug(script, filters=["uncaught", *ALL_BUT_ANY])
    else:
        d = session_for(shared_sessions, python, framework_of(case), ALL_BUT_ANY)
        script = d.write_script(case.read_text())
        d.start(script, on_thread=case.stem in ("tf2_loss_on_ranks", "torch_overwritten_activation"))
    if not case.name.startswith("healthy"):
        d.stop()
        assert_stopped_as_marked(d, script)
    if case.stem == "tf2_loss_on_ranks":
        # Keras then refuses to apply no gradients.
        assert d.go()["line"] == script.line("optimizer.apply_gradients")
    d.finish()
