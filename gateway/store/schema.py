"""The file's format. To change it, raise VERSION, migrate in `file.py`, and keep a file of the new one as a fixture."""

VERSION = 1
APPLICATION_ID = int.from_bytes(b"LLMG")
PAGE_BYTES = 4096

# SQLite's secure_delete misses the stale copies of a row that rebalancing leaves in a b-tree's pages. A page of padding
# pushes the column after it into overflow pages, which are never copied, and are zeroed when they are freed.
_PADDING = f"padding BLOB DEFAULT (zeroblob({PAGE_BYTES}))"

CREATE = f"""
PRAGMA page_size = {PAGE_BYTES};
BEGIN IMMEDIATE;
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {VERSION};

CREATE TABLE requests (
    id TEXT, time REAL, key TEXT, model TEXT, route TEXT, outcome TEXT, code TEXT,
    seconds REAL, queue_seconds REAL, first_token_seconds REAL,
    prompt_tokens INT, cached_tokens INT, completion_tokens INT, finish_reason TEXT, mends TEXT, attempts TEXT
);
CREATE INDEX requests_by_id ON requests (id);
CREATE INDEX requests_by_time ON requests (time);

CREATE TABLE usage (
    day TEXT, gateway TEXT, key TEXT, model TEXT,
    requests INT, prompt_tokens INT, cached_tokens INT, completion_tokens INT,
    PRIMARY KEY (day, gateway, key, model)
) WITHOUT ROWID;

CREATE TABLE counts (time INT, series TEXT, name TEXT, amount NUMERIC, PRIMARY KEY (time, series, name)) WITHOUT ROWID;

CREATE TABLE incidents (
    id TEXT PRIMARY KEY, time REAL, is_change INT, kind TEXT, backend TEXT, model TEXT, served_as TEXT, request_id TEXT,
    {_PADDING}, json TEXT
);
CREATE INDEX incidents_by_time ON incidents (is_change, time);
CREATE INDEX incidents_by_request ON incidents (request_id);

CREATE TABLE records (key TEXT PRIMARY KEY, written REAL, expires REAL, {_PADDING}, json TEXT);

CREATE TABLE texts (owner TEXT, name TEXT, written REAL, expires REAL, {_PADDING}, text BLOB, UNIQUE (owner, name));
CREATE INDEX texts_by_written ON texts (written);
CREATE INDEX texts_by_expiry ON texts (expires);
COMMIT;
"""
CREATE_IN_MEMORY = CREATE.replace(_PADDING, "padding BLOB")

_INCIDENT_COLUMNS = "id, time, is_change, kind, backend, model, served_as, request_id, json"

LOG_COLUMNS = {"requests": "*", "usage": "*", "counts": "*", "incidents": _INCIDENT_COLUMNS}
"""For each table of the log, the columns that its statement in ADD takes."""

ADD = {
    "requests": "INSERT INTO requests VALUES {rows}",
    "usage": """
        INSERT INTO usage VALUES {rows} ON CONFLICT (day, gateway, key, model) DO UPDATE SET
            requests = requests + excluded.requests,
            prompt_tokens = prompt_tokens + excluded.prompt_tokens,
            cached_tokens = cached_tokens + excluded.cached_tokens,
            completion_tokens = completion_tokens + excluded.completion_tokens""",
    "counts": """
        INSERT INTO counts VALUES {rows}
        ON CONFLICT (time, series, name) DO UPDATE SET amount = amount + excluded.amount""",
    "incidents": f"REPLACE INTO incidents ({_INCIDENT_COLUMNS}) VALUES {{rows}}",
}
PUT_RECORD = "REPLACE INTO records (key, written, expires, json) VALUES (?, ?, ?, ?)"
PUT_TEXT = "REPLACE INTO texts (owner, name, written, expires, text) VALUES (?, ?, ?, ?, ?)"
DELETE_TEXT = "DELETE FROM texts WHERE owner = ? AND name = ?"
