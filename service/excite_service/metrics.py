"""What /metrics reports."""

from prometheus_client import Counter, Gauge, Histogram

REPLY_SECONDS = Histogram(
    "excite_reply_seconds",
    "From a parsed message to its stored reply.",
    ["kind"],
    buckets=(25e-6, 50e-6, 1e-4, 2.5e-4, 5e-4, 1e-3, 2.5e-3, 5e-3, 0.01, 0.025, 0.1, 1),
)
STEP_SECONDS, BLOCK_SECONDS = REPLY_SECONDS.labels("step"), REPLY_SECONDS.labels("block")
SAMPLES = Counter("excite_samples", "Ticks stored.")
REFUSALS = Counter("excite_refusals", "Requests and messages refused.", ["code"])
SESSIONS = Gauge("excite_sessions", "Sessions in this server's memory.", ["state"])
STREAMS = Gauge("excite_streams", "Open WebSockets.")
JOBS = Gauge("excite_jobs", "Jobs that are queued or running.", ["state"])
STORED_BYTES = Gauge("excite_stored_bytes", "Storage in use.")
ROOM_BYTES = Gauge("excite_room_bytes", "Storage left for new sessions, uploads and jobs.")
