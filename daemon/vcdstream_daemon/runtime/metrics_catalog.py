"""The name and help text of every metric. Each name gets the prefix `vcdstream_`."""

GAUGES = {
    "build_info": "Always 1; the label holds the version.",
    "source_up": "Whether the source delivers media that decodes, or the recorder writes files.",
    "source_standby": "Whether another run holds the source, and this one waits to take over.",
    "source_last_frame_timestamp_seconds": "When the source last delivered media.",
    "source_lag_seconds": "How far the search is behind the source.",
    "source_condition": "Whether the source is black, frozen or silent.",
    "concept_on_air": "1 while the source is tagged with the concept, and otherwise 0.",
    "folder_up": "Whether the watched folder can be read.",
    "files_waiting": "Files in the watched folder that have no verdict yet.",
    "references_imported": "Whether the references folder has been through its first import.",
    "queue_depth": "Jobs that wait for a worker.",
    "workers": "Search workers that serve the store, on all machines.",
    "library_references": "References in the library.",
    "library_duration_seconds": "Their total length.",
    "library_bytes": "Their total size in Redis.",
    "redis_up": "Whether the store's or the queue's Redis answers and accepts writes.",
    "redis_memory_bytes": "Memory that the store's Redis uses.",
    "redis_memory_limit_bytes": "Memory that the store's Redis may use.",
    "disk_free_bytes": "Free space on the disk of the data folder.",
    "evidence_bytes": "Disk space of evidence clips, look-back files and playback copies, by kind.",
    "evidence_quota_bytes": "Disk space that they may use.",
    "lookback_pending_references": "References whose look-back has not finished.",
    "last_backup_timestamp_seconds": "When the last backup was completed, or 0 if there was none.",
    "bookings": "Stored bookings, by status.",
    "webhook_backlog": "Records that the receiver has not yet accepted.",
    "webhook_backlog_age_seconds": "The age of the oldest of them.",
}

COUNTERS = {
    "media_seconds_total": "Media searched.",
    "skipped_seconds_total": "Live media dropped unsearched, and recorded as a gap.",
    "decode_errors_total": "Packets that could not be decoded.",
    "source_reconnects_total": "Connections to the source after the first.",
    "airings_total": "Airings that have ended.",
    "concept_seconds_total": "Time that the source has been tagged with the concept.",
    "files_total": "Watched files that got a verdict.",
    "evidence_evictions_total": "Clips and look-back files deleted early for lack of space.",
    "search_retries_total": "Searches submitted again because their worker did not answer.",
    "process_restarts_total": "Processes that died or hung, and were started again.",
    "booking_settlements_total": "Bookings that got this status, except historical ones.",
    "webhook_deliveries_total": "Attempts to deliver a record.",
}

HISTOGRAMS = {
    "search_latency_seconds": (
        "From submitting a search to its answer.",
        (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0),
    ),
    "alert_latency_seconds": (
        "From a copy's first frame arriving to its start being stored.",
        (1.0, 1.5, 2.0, 2.5, 3.0, 4.0, 5.0, 7.5, 10.0, 20.0, 60.0),
    ),
}
