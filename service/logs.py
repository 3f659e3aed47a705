"""Log lines on standard error: JSON for a collector, or text for a person.

A record's `fields`, given as `extra={"fields": {...}}`, become keys of its line.
"""

import json
import logging
import sys
from datetime import UTC, datetime

from .settings import Settings


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, constant: dict[str, object]) -> None:
        super().__init__()
        self._as_json, self._constant = as_json, constant

    def format(self, record: logging.LogRecord) -> str:
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), record.getMessage()
        fields = self._constant | getattr(record, "fields", {})
        failure = {"exception": self.formatException(record.exc_info)} if record.exc_info else {}
        if self._as_json:
            line = {"time": time, "level": level, "message": message, **fields, **failure}
            return json.dumps(line, default=str)
        # Quoted, so that a caller's text can't forge a line or drive the terminal.
        pairs = [f"{key}={json.dumps(value, default=str)}" for key, value in fields.items()]
        return "\n".join([" ".join([time, level, message, *pairs]), *failure.values()])


def set_up_logging(settings: Settings, **fields: object) -> None:
    """`fields` go on every line."""
    chosen = settings.log_format
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(
        _Formatter(not sys.stderr.isatty() if chosen == "auto" else chosen == "json", fields)
    )
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("flowlane").setLevel(settings.log_level.upper())
    logging.captureWarnings(True)
