import pytest

from npusim.programs.lessons import LESSONS
from npusim.tools.grading import grade
from support import command

BY_NAME = {lesson.name: lesson for lesson in LESSONS}
REASONS = {
    "first_copy": "wrong values",
    "repeats": "uninitialized-read in",
    "alignment": "misaligned in",
    "tails": "out-of-bounds in",
    "many_cores": "core-race in",
    "flags": "pipe-race in",
    "queues": "queue-misuse, pipe-race in",
    "double_buffering": "right, but too slow",
    "bank_conflicts": "right, but too slow",
    "ball_query": "out-of-bounds, pipe-race, core-race in",
}
STORE = "    asc.data_copy(y_gm, tile, 256)\n"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def graded(tmp_path):
    def graded(name, text, time_limit=5):
        path = tmp_path / "work.py"
        path.write_text(text, encoding="utf-8")
        return grade(BY_NAME[name], path, time_limit)

    return graded


@pytest.mark.parametrize("name", BY_NAME)
def test_the_starter_fails_for_its_reason_and_the_solution_passes(name, graded):
    lesson = BY_NAME[name]
    failure, success = graded(name, lesson.starter), graded(name, lesson.solution)
    assert not failure.has_passed and failure.summary.startswith(REASONS[name])
    assert success.has_passed, success
    assert "no kernel was launched" not in failure.details
    assert not any(mark in text for mark in ("# solution", "# starter") for text in (lesson.starter, lesson.solution))


@pytest.mark.parametrize(
    ("name", "advice"), [("double_buffering", "double-buffering"), ("bank_conflicts", "bank-conflict")]
)
def test_a_slow_kernel_gets_advice_that_it_can_follow(name, advice, graded):
    details = graded(name, BY_NAME[name].starter).details
    assert f"advice[{advice}]" in details and "idle-cores" not in details


@pytest.mark.parametrize(
    ("name", "old", "new", "reason"),
    [
        ("flags", "start:], tile, TILE)", "start:], tile, TILE)  # npusim: ignore[pipe-race]", "silenced"),
        ("tails", "(count + 7) // 8 * 8", "count // 8 * 8", "wrong values"),
        ("many_cores", "range(0, length,", "range(0, length if asc.get_block_idx() == 0 else 0,", "too slow"),
    ],
)
def test_dodging_the_lesson_fails(name, old, new, reason, graded):
    result = graded(name, BY_NAME[name].starter.replace(old, new))
    assert not result.has_passed and reason in result.summary


@pytest.mark.parametrize(
    ("ending", "words"),
    [
        ("    for i in range(256):\n        y_gm.set_value(i, x_gm.get_value(i))\n", "must be stored from UB"),
        (STORE + "def kernel(x, y):\n    y[:] = x\n", "marked @asc.jit"),
        (STORE + "    asc.data_copy(x_gm[8:], tile, 8)\n", "changed its input"),
        ("    asc.data_copy(y_gm, tile\n", "SyntaxError"),
        ("    asc.data_copy(y_gm, tiles, 256)\n", "tiles, 256)"),
        (STORE + "raise SystemExit(0)\n", "it raised SystemExit"),
        ("    while True:\n        pass\n", "deadlock"),
        (STORE + "while True:\n    pass\n", "endless loop outside the kernel"),
    ],
)
def test_a_broken_file_gets_a_clear_message(ending, words, graded):
    result = graded("first_copy", LESSONS[0].starter + ending, time_limit=0.4 if "while" in ending else 5)
    assert not result.has_passed and words in result.summary + result.details


def test_a_file_works_however_it_was_saved(tmp_path):
    path = tmp_path / "我的 作业" / "04_Tails (copy).PY"
    path.parent.mkdir()
    for text, status in (BY_NAME["tails"].starter, 1), (BY_NAME["tails"].solution, 0):
        text = text.replace("from npusim import asc", "import asc  # 尾块")
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
        outcome = command("learn", "grade", path)
        assert (outcome.status, "asc.data_copy(tile, x_gm" in outcome.out) == (status, bool(status))


def test_copying_keeps_the_learners_work_and_grading_goes_through_it(tmp_path, monkeypatch):
    assert "copied 10" in command("learn", "copy").out
    first = tmp_path / "npusim-lessons" / "01_first_copy.py"
    first.write_text(command("learn", "solution", "1").out)
    first.with_name("02_repeats.py").unlink()
    assert "copied 1, and kept 9" in command("learn", "copy").out
    assert first.read_text() == LESSONS[0].solution
    outcome = command("learn", "grade")
    assert (outcome.status, outcome.out.count("pass  "), outcome.out.count("FAIL  ")) == (1, 1, 9)
    assert "error[uninitialized-read]" in outcome.out and "hint 2" in outcome.out
    monkeypatch.chdir(first.parent)
    assert command("learn", "grade", "First-Copy").status == 0


def test_the_list_and_the_hints():
    assert all(name in command("learn").out for name in BY_NAME)
    assert command("learn", "hint", "06").out == BY_NAME["flags"].hint + "\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["hint"], "say which lesson"),
        (["solution", "11"], "11 names no lesson"),
        (["grade", "3"], "`npusim learn copy` writes"),
        (["grade", "old/04_tails.py"], "there is no file or folder"),
        (["grade", "--time-limit", "0"], "must be a positive number"),
        (["grade", "taken"], "put the lesson's name in the file's"),
        (["copy", "taken"], "cannot write the lessons to taken"),
    ],
)
def test_bad_usage(arguments, words, tmp_path):
    (tmp_path / "taken").touch()
    outcome = command("learn", *arguments)
    assert outcome.status == 2 and words in outcome.err
