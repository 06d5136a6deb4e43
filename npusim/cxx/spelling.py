"""The checks word their advice for the Python DSL. This gives it in Ascend C's spelling."""

from __future__ import annotations

import re

_CALLS = {
    r"\b(set|wait)_flag\(HardEvent\.(\w+), (\w+)\)": r"@\1_flag<@HardEvent::\2>(\3)",
    r"\bpipe_barrier\(PipeID\.(\w+)\)": r"@pipe_barrier<\1>()",
    r"\b(data_cache_clean_and_invalid)\(CacheLine\.(\w+), (.+)\)": r"@\1<T, @CacheLine::\2>(\3)",
    r"\b(CacheLine|CacheMode|HardEvent|TPosition|RoundMode|CMPMODE|MaskMode|ReduceOrder)\.(?=[A-Z])": r"@\1::",
    r"\bSelMode\.": "@SELMODE::",
    r"\bPipeID\.": "",
}
_IRREGULAR = {
    "enque": "EnQue",
    "deque": "DeQue",
    "alloc_event_id": "AllocEventID",
    "fetch_event_id": "FetchEventID",
    "release_event_id": "ReleaseEventID",
    "buf_id_size": "bufIDSize",
    "synchronize": "aclrtSynchronizeStream",
    "wait_event": "aclrtStreamWaitEvent",
    "memcpy": "aclrtMemcpy",
    "memset": "aclrtMemset",
    "free": "aclrtFree",
}


def _names() -> dict[str, str]:
    from npusim import asc
    from npusim.isa.instruction import INSTRUCTIONS

    owners = asc, asc.TPipe, asc.TQue, asc.TBuf, asc.LocalTensor, asc.GlobalTensor
    functions = (name for owner in owners for name in dir(owner) if name.islower() and callable(getattr(owner, name)))
    regular = {name: name.title().replace("_", "") for name in functions if not name.startswith("_")}
    return regular | {key: each.name for key, each in INSTRUCTIONS.items()} | _IRREGULAR


def respell_code(code: str, prefix: str, own_words: set[str]) -> str:
    """`own_words` are the identifiers of the user's file, which stay as they are."""
    for pattern, replacement in _CALLS.items():
        code = re.sub(pattern, replacement, code)
    names = {name: spelled for name, spelled in _names().items() if name not in own_words}
    return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), code).replace("@", prefix)


def respell_text(text: str, prefix: str, own_words: set[str]) -> str:
    return re.sub(r"`[^`]+`", lambda code: respell_code(code[0], prefix, own_words), text)
