-- Each body is the record as JSON. The other columns are what queries and guards need. Times are Unix seconds.
CREATE TABLE sessions (
    id TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    agent TEXT NOT NULL,
    name TEXT NOT NULL,
    ended INTEGER NOT NULL,
    fleeting INTEGER NOT NULL,
    at INTEGER NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (name, owner, agent)
);
CREATE INDEX sessions_listed ON sessions (at) WHERE NOT (ended AND fleeting);
CREATE TABLE launches (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE requests (id TEXT PRIMARY KEY, state TEXT NOT NULL, at INTEGER NOT NULL, body TEXT NOT NULL);
CREATE TABLE jobs (id TEXT PRIMARY KEY, state TEXT NOT NULL, at INTEGER NOT NULL, body TEXT NOT NULL);
CREATE INDEX jobs_open ON jobs (state) WHERE state IN ('running', 'cancelling');
CREATE TABLE rules (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE rule_uses (id TEXT PRIMARY KEY, uses INTEGER NOT NULL);
CREATE TABLE trust (project BLOB PRIMARY KEY, digest TEXT NOT NULL);
CREATE TABLE history (number INTEGER PRIMARY KEY, at INTEGER NOT NULL, session TEXT, body TEXT NOT NULL)
