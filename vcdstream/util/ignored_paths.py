"""File and directory names that a recursive directory listing skips. Matching ignores case."""

import re

_SYSTEM_NAMES = frozenset(
    {
        *("thumbs.db", "desktop.ini", "$recycle.bin"),  # Windows
        "__macosx",  # resource forks in ZIP files made on macOS
        *("@eadir", "#recycle", "#snapshot"),  # Synology
        "lost+found",
    }
)
_TEMPORARY_NAME = re.compile(
    r"^~\$|\.\w+~$|^#.*\.\w+#$"
    r"|\.(tmp|temp|part|partial|filepart|crdownload|download|inprogress|aspx|lock|swp|ytdl|!qb"
    r"|aspera-ckpt|_copying_)$",
    re.IGNORECASE,
)
_SIDECAR_NAME = re.compile(
    r"\.(csv|tsv|txt|md|json|xml|toml|ya?ml|ini|db|pdf|docx?|xlsx?|ods|html|srt|vtt|stl|scc|md5"
    r"|sha256|log|zip|jpe?g|png)$",
    re.IGNORECASE,
)


def is_ignored_name(name: str) -> bool:
    """Return whether the file or directory `name` is hidden, system-generated or temporary."""
    return (
        name.startswith(".") or name.lower() in _SYSTEM_NAMES or bool(_TEMPORARY_NAME.search(name))
    )


def is_sidecar_name(name: str) -> bool:
    """Return whether the file `name` is a document, subtitle, checksum, ZIP file or image.

    Such files often accompany the media files in a directory of references.
    """
    return bool(_SIDECAR_NAME.search(name))
