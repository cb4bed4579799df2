"""Every Redis key. The spellings are part of the stored format, and must not change."""

from urllib.parse import quote

KEY_PREFIX = "vcdstream:"


def build_key(*parts: str) -> str:
    """Join `parts`, percent-encoded so that none can contain a separator or a glob character."""
    return KEY_PREFIX + ":".join(quote(part, safe="", errors="surrogateescape") for part in parts)


# The store itself

FORMAT_KEY = build_key("format")
RESTORING_KEY = build_key("restoring")
STORE_ID_KEY = build_key("store-id")
PROBE_KEY = build_key("never")
"""Never exists. Health checks address it to test a connection without changing anything."""


def get_transaction_guard_key(subject: str) -> str:
    return build_key("guard", subject)


# The library

LIBRARY_PREFIX = build_key("library")
REFERENCES_KEY = build_key("library", "references")
VERSIONS_KEY = build_key("library", "versions")
GENERATION_KEY = build_key("library", "generation")
LIBRARY_TOTALS_KEY = build_key("library", "totals")
LIBRARY_HISTORY_KEY = build_key("library", "history")
BLOBS_PREFIX = build_key("blobs")


def get_blobs_key(version: str) -> str:
    return build_key("blobs", version)


# The airing log and the event stream

LOG_ENTRIES_KEY = build_key("log", "entries")
LOG_ALIASES_KEY = build_key("log", "aliases")
"""Maps the id of each detection that was merged into an earlier airing to that airing's id."""
LOG_INDEX_PREFIX = build_key("log", "index")
OPEN_AIRINGS_KEY = build_key("log", "index", "open")
LOG_TOTALS_KEY = build_key("log", "index", "totals")
UNDECIDED_AIRINGS_KEY = build_key("log", "index", "undecided")
UNDECIDED_INDEXED_KEY = build_key("log", "index", "undecided-indexed")
"""Exists once the entries of release 0.2.0 and earlier are in `UNDECIDED_AIRINGS_KEY`."""
EVENTS_KEY = build_key("events")


def get_log_index_key(source: str | None = None, reference: str | None = None) -> str:
    if source is not None and reference is not None:
        return build_key("log", "index", "source", source, reference)
    if source is not None:
        return build_key("log", "index", "source", source)
    if reference is not None:
        return build_key("log", "index", "reference", reference)
    return build_key("log", "index", "all")


def get_review_index_key(review: str) -> str:
    return build_key("log", "index", review)


def get_appended_event_key(idempotency_key: str) -> str:
    return build_key("appended", idempotency_key)


# Coverage

COVERAGE_SOURCES_KEY = build_key("coverage", "sources")
LOOKBACK_PENDING_KEY = build_key("coverage", "look-back-pending")


def get_searched_spans_key(source: str) -> str:
    return build_key("coverage", "searched", source)


def get_medium_spans_key(medium: str, source: str) -> str:
    return build_key(f"searched-{medium}", source)


def get_unhealthy_spans_key(condition: str, source: str) -> str:
    return build_key("coverage", condition, source)


def get_gap_causes_key(source: str) -> str:
    return build_key("coverage", "causes", source)


def get_recordings_key(source: str) -> str:
    return build_key("coverage", "recordings", source)


def get_lookback_spans_key(source: str) -> str:
    return build_key("coverage", "looked-back", source)


# Look-back checkpoints, one for each machine's archive


def get_lookback_finished_key(archive_id: str) -> str:
    return build_key("look-back", archive_id, "finished")


def get_lookback_current_key(archive_id: str) -> str:
    return build_key("look-back", archive_id, "current")


def get_lookback_progress_key(archive_id: str) -> str:
    return build_key("look-back", archive_id, "reached")


# Feedback and evidence

UNSIGNED_REJECTIONS_KEY = build_key("feedback", "unsigned")
EVIDENCE_SINCE_KEY = build_key("evidence", "since")


def get_rejections_key(reference: str) -> str:
    return build_key("feedback", "rejections", reference)


def get_suppressed_airings_key(rejected_id: str) -> str:
    return build_key("feedback", "silenced", rejected_id)


# Watched files

VERDICTS_KEY = build_key("files", "verdicts")
VERDICT_COUNTS_KEY = build_key("files", "counts")
FILE_SIGNATURES_KEY = build_key("folders", "signatures")
FILE_SAMPLES_KEY = build_key("folders", "samples")
FILE_NAMES_KEY = build_key("folders", "names")
FILE_PLACEMENTS_KEY = build_key("files", "placements")
FILE_PLACEMENT_LOOKUP_KEY = build_key("files", "placement-lookup")


def get_placement_index_key(source: str) -> str:
    return build_key("files", "placements-of", source)


# Sources

STORED_SOURCES_KEY = build_key("sources")


def get_playlist_key(digest: str) -> str:
    return build_key("playlist", digest)


def get_source_position_key(source: str) -> str:
    return build_key("position", source)


def get_source_picture_key(source: str) -> str:
    return build_key("picture", source)


# Webhooks

WEBHOOK_SECRET_KEY = build_key("webhook", "secret")


def get_webhook_lock_key(webhook: str) -> str:
    return build_key("webhook", "lock", webhook)


def get_webhook_delays_key(webhook: str) -> str:
    return build_key("webhook", "delays", webhook)


def get_webhook_error_key(webhook: str) -> str:
    return build_key("webhook", "error", webhook)


# Concepts

CONCEPT_MODEL_KEY = build_key("concepts", "model")
TAG_RECORDS_KEY = build_key("tags", "records")
OPEN_TAGS_KEY = build_key("tags", "open")
LONGEST_TAGS_KEY = build_key("tags", "longest")
TAG_TOTALS_KEY = build_key("tags", "totals")


def get_tag_index_key(source: str) -> str:
    return build_key("tags", "of", source)


def get_training_key(run: str, name: str) -> str:
    return build_key("training", run, name)


def get_training_key_pattern(run: str) -> str:
    return build_key("training", run) + ":*"


# Running processes

LIVE_STATUS_PREFIX = build_key("live")
SOURCE_STATUSES_KEY = build_key("live", "sources")
ANNOUNCEMENTS_KEY = build_key("live", "announcements")


def get_lease_key(name: str) -> str:
    return build_key("lock", name)


def get_fencing_token_key(lease_name: str) -> str:
    """Return a key of the store's server. Its prefix keeps it out of backups."""
    return build_key("live", "fencing-token", lease_name)


def get_job_reply_key(job_id: str) -> str:
    """Return the key of a search job's reply list. It is in RQ's namespace, so in no backup."""
    return f"rq:reply:{job_id}"
