"""Logging to stderr, as text or JSON, with credentials redacted."""

import json
import logging
import threading
from datetime import UTC, datetime

from vcdstream.util.redaction import redact_urls
from vcdstream.util.text import format_count, format_traceback, join_lines
from vcdstream_daemon.runtime.output import BackgroundLineWriter
from vcdstream_daemon.settings.daemon import LogFormat

log = logging.getLogger("vcdstream_daemon")

_STDERR_DESCRIPTOR = 2


def _format_traceback(record: logging.LogRecord) -> list[str]:
    error = record.exc_info[1] if record.exc_info else None
    return [redact_urls(line) for line in format_traceback(error)] if error else []


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno == logging.INFO else f"{record.levelname.lower()}: "
        timestamp = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        first_line = f"{timestamp} {level}{redact_urls(record.getMessage())}"
        return join_lines([first_line, *_format_traceback(record)])


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        fields = {
            "time": timestamp.replace("+00:00", "Z"),
            "level": record.levelname.lower(),
            "process": record.processName,
            "pid": record.process,
            "logger": record.name,
            "message": redact_urls(record.getMessage()),
        }
        if traceback_lines := _format_traceback(record):
            fields["traceback"] = "\n".join(traceback_lines)
        return json.dumps(fields)


class _StderrHandler(logging.Handler):
    def __init__(self, formatter: logging.Formatter) -> None:
        super().__init__()
        self.setFormatter(formatter)
        self._writer = BackgroundLineWriter(_STDERR_DESCRIPTOR, self._format_drop_notice)

    def emit(self, record: logging.LogRecord) -> None:
        try:
            self._writer.write_line(self.format(record))
        except Exception:
            self.handleError(record)

    def _format_drop_notice(self, dropped_count: int) -> str:
        message = f"dropped {format_count(dropped_count, 'log line')} while stderr was not read"
        return self.format(log.makeRecord(log.name, logging.WARNING, "", 0, message, (), None))


def set_up_logging(log_format: LogFormat = "text") -> None:
    handler = _StderrHandler(JsonFormatter() if log_format == "json" else TextFormatter())
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.raiseExceptions = False  # The report would be written to stderr, which may block.
    logging.captureWarnings(True)
    for package_name in ("vcdstream", "vcdstream_daemon"):
        logging.getLogger(package_name).setLevel(logging.INFO)
    for verbose_logger_name in ("rq.worker", "rq.job"):
        logging.getLogger(verbose_logger_name).setLevel(logging.WARNING)
    threading.excepthook = lambda args: log.error("A thread failed", exc_info=args.exc_value)


class ErrorStateLogger:
    """Logs an error when it first occurs, changes or clears, and not on every retry."""

    def __init__(self, subject: str) -> None:
        self._subject = subject
        self.current_error = ""

    def log_error(self, error: object) -> None:
        text = str(error)
        if text != self.current_error:
            log.warning("%s: %s", self._subject, text)
        self.current_error = text

    def clear_error(self) -> None:
        if self.current_error:
            log.info("%s: working again", self._subject)
        self.current_error = ""
