"""`npusim learn`: listing, copying out and grading the lessons."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from npusim.errors import InputError
from npusim.programs.lessons import LESSONS, Lesson
from npusim.tools.grading import grade

FOLDER = Path("npusim-lessons")


def _lesson_named(text: str) -> Lesson | None:
    """By number, name or file name. Where a file has both, as in `04_tails (copy).py`, the name decides."""
    words = re.sub(r"[\W_]+", "_", Path(text).name.lower())
    named = (lesson for lesson in LESSONS if f"_{lesson.name}_" in f"_{words}_")
    numbered = (lesson for lesson in LESSONS if words.lstrip("0") == str(lesson.number))
    return next(named, None) or next(numbered, None)


def _find_lesson(text: str | None) -> Lesson:
    if lesson := _lesson_named(text or ""):
        return lesson
    problem = f"{text} names no lesson" if text else "say which lesson"
    raise InputError(f"{problem}: give a number from 1 to {len(LESSONS)}, or a name from `npusim learn`")


def _file_in(folder: Path, lesson: Lesson) -> Path | None:
    """The learner's file, in any letter case."""
    matches = (path for path in folder.glob("*") if path.name.lower() == lesson.file_name)
    return max(matches, default=None)


def _folder_with_lessons() -> Path:
    return Path() if any(_file_in(Path(), lesson) for lesson in LESSONS) else FOLDER


def _list() -> int:
    for lesson in LESSONS:
        budget = f" (at most {lesson.budget:,} cycles)" if lesson.budget else ""
        print(f"{lesson.number:>2}  {lesson.name:<18}{lesson.idea}{budget}")
    print("\nStart with `npusim learn copy`. Edit a file, then `npusim learn grade 1`; `hint 1` and `solution 1` help.")
    return 0


def _copy(folder: Path) -> int:
    missing = [lesson for lesson in LESSONS if not _file_in(folder, lesson)]
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for lesson in missing:
            with (folder / lesson.file_name).open("x", encoding="utf-8") as file:
                file.write(lesson.starter)
    except OSError as error:
        raise InputError(f"cannot write the lessons to {folder}: {error.strerror}") from None
    print(f"{folder}: copied {len(missing)}, and kept {len(LESSONS) - len(missing)} that were there")
    print(f"Next: edit {LESSONS[0].file_name} there, and run `npusim learn grade {shlex.quote(str(folder))}`.")
    return 0


def _files_to_grade(target: str | None) -> dict[Lesson, Path]:
    if target and Path(target).is_file():
        if lesson := _lesson_named(target):
            return {lesson: Path(target)}
        raise InputError(f"{target} names no lesson: put the lesson's name in the file's, as in {LESSONS[0].file_name}")
    if target and (Path(target).suffix or Path(target).name != target) and not Path(target).exists():
        raise InputError(f"there is no file or folder {target}")
    if target and Path(target).is_dir():
        folder, lessons = Path(target), list(LESSONS)
    else:
        folder, lessons = _folder_with_lessons(), [_find_lesson(target)] if target else list(LESSONS)
    files = {lesson: _file_in(folder, lesson) or folder / lesson.file_name for lesson in lessons}
    if not any(path.exists() for path in files.values()):
        raise InputError(f"there is no {files[lessons[0]]}; `npusim learn copy` writes the lessons")
    return files


def _grade(target: str | None, time_limit: float) -> int:
    if not time_limit > 0:
        raise InputError(f"the time limit must be a positive number of seconds, not {time_limit:g}")
    grades = {}
    for lesson, path in _files_to_grade(target).items():
        result = grades[lesson] = grade(lesson, path, time_limit)
        print(f"{'pass' if result.has_passed else 'FAIL'}  {lesson.number:>2} {lesson.name:<18}{result.summary}")
    for lesson, result in grades.items():
        if not result.has_passed:
            print(f"\nLesson {lesson.number}: {lesson.idea}\n\n{result.details}".rstrip())
            print(f"\nFor a hint, run `npusim learn hint {lesson.number}`.")
            return 1
    return 0


def learn(action: str, target: str | None, time_limit: float) -> int:
    """The exit status, which is 1 if a graded lesson fails."""
    if action == "list":
        return _list()
    if action == "copy":
        return _copy(Path(target) if target else _folder_with_lessons())
    if action == "grade":
        return _grade(target, time_limit)
    lesson = _find_lesson(target)
    print(lesson.hint if action == "hint" else lesson.solution.rstrip())
    return 0
