-- Content by its SHA-256.
CREATE TABLE objects (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
-- Each workspace as it was last seen. Paths are relative.
CREATE TABLE files (
    workspace BLOB NOT NULL,
    path BLOB NOT NULL,
    digest TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
) WITHOUT ROWID;
CREATE TABLE turns (id TEXT PRIMARY KEY, workspace BLOB NOT NULL, body TEXT NOT NULL);
CREATE TABLE changes (
    turn TEXT NOT NULL,
    path BLOB NOT NULL,
    before TEXT,
    after TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (turn, path)
) WITHOUT ROWID
