"""A WAV file's header against its size. Recorders that crash, and careless writers, leave the two apart."""

import re
from pathlib import Path

from simulagents.errors import InputError

_UNKNOWN_SIZE = 0x7FFF0000  # programs that write to a pipe state this much or more
_LONGEST_TAG = 4096  # after the end of an AIFF file
_CHUNK_NAME = re.compile(rb"[A-Za-z_][\w ]{3}")
TAGS = (b"ID3", b"TAG", b"APETAGEX")


def unstated_bytes(path: Path) -> int:
    """How many bytes of samples the file has beyond those that its header states. Below 0, that many are missing."""
    size = path.stat().st_size
    with path.open("rb") as file:
        start = file.read(36)
        kind = start[:4] + start[8:12]
        if kind in (b"FORMAIFF", b"FORMAIFC") and size > int.from_bytes(start[4:8]) + _LONGEST_TAG:
            raise InputError(f"{path} goes on after its header says; repair it with sox --ignore-length")
        if kind not in (b"RIFFWAVE", b"RF64WAVE"):
            return 0
        file.seek(12)
        while len(header := file.read(8)) == 8:
            stated = int.from_bytes(header[4:], "little")
            if kind == b"RF64WAVE" and header[:4] == b"data":  # its sizes are in the first chunk
                stated = int.from_bytes(start[28:], "little")
            end = file.seek(min(stated, 2**40) + stated % 2, 1)
            if header[:4] == b"data":
                break
        else:
            return 0
        after = file.read(8)
    if not after:
        return 0 if _UNKNOWN_SIZE <= stated < 2**32 else min(size - end + stated % 2, 0)
    if after.startswith((b"RIFF", b"RF64")):
        raise InputError(f"{path} is several WAV files end to end; join them with sox or ffmpeg instead")
    is_chunk = _CHUNK_NAME.match(after) and int.from_bytes(after[4:], "little") <= size - end
    return 0 if is_chunk or after.startswith(TAGS) else size - end
