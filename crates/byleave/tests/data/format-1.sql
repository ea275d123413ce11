BEGIN TRANSACTION;
CREATE TABLE history (number INTEGER PRIMARY KEY, at INTEGER NOT NULL, session TEXT, body TEXT NOT NULL);
INSERT INTO "history" VALUES(1,1798233889,'a2jn1b4r3w','{"at":"2026-12-25T21:24:49.712669167Z","event":"decision","session":"a2jn1b4r3w","outcome":"ask","by":"ask mode","summary":"sed -i s/before/after/ note.txt","request":"8xdx4y","job":null,"basis":{"mode":"ask","provenance":{"external":false,"secret":false},"workspace":"/srv/dev/project","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}]}}');
INSERT INTO "history" VALUES(2,1798233890,'a2jn1b4r3w','{"at":"2026-12-25T21:24:50.737398976Z","event":"rule","session":"a2jn1b4r3w","outcome":"saved for always","by":"uid 0","summary":"command sed -i s/before/after/ note.txt","request":null,"job":null,"basis":null}');
INSERT INTO "history" VALUES(3,1798233890,'a2jn1b4r3w','{"at":"2026-12-25T21:24:50.737698787Z","event":"answer","session":"a2jn1b4r3w","outcome":"allowed","by":"uid 0","summary":"sed -i s/before/after/ note.txt","request":"8xdx4y","job":null,"basis":null}');
INSERT INTO "history" VALUES(4,1798233890,'a2jn1b4r3w','{"at":"2026-12-25T21:24:50.747905601Z","event":"claim","session":"a2jn1b4r3w","outcome":"claimed","by":"uid 0","summary":"sed -i s/before/after/ note.txt","request":"8xdx4y","job":"thw6tw7w8v","basis":null}');
INSERT INTO "history" VALUES(5,1798233890,'a2jn1b4r3w','{"at":"2026-12-25T21:24:50.752109915Z","event":"exit","session":"a2jn1b4r3w","outcome":"succeeded","by":"the command","summary":"sed -i s/before/after/ note.txt","request":null,"job":"thw6tw7w8v","basis":null}');
CREATE TABLE jobs (id TEXT PRIMARY KEY, state TEXT NOT NULL, at INTEGER NOT NULL, body TEXT NOT NULL);
INSERT INTO "jobs" VALUES('thw6tw7w8v','succeeded',1798233890,'{"id":"thw6tw7w8v","session":"a2jn1b4r3w","turn":"17790-1798233889699157","call":"17790-1798233889699157","request":"8xdx4y","summary":"sed -i s/before/after/ note.txt","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}],"confinement":"sandbox","writes":true,"widened":false,"holder":{"pid":17790,"started":705202},"state":"succeeded","status":0,"started_at":"2026-12-25T21:24:50.747905601Z","ended_at":"2026-12-25T21:24:50.752109915Z"}');
CREATE TABLE launches (id TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE requests (id TEXT PRIMARY KEY, state TEXT NOT NULL, at INTEGER NOT NULL, body TEXT NOT NULL);
INSERT INTO "requests" VALUES('8xdx4y','allowed',1798233889,'{"id":"8xdx4y","session":"a2jn1b4r3w","launch":null,"turn":"17790-1798233889699157","call":"17790-1798233889699157","agent":"exec","title":"Run shell command","summary":"sed -i s/before/after/ note.txt","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}],"confinement":"sandbox","reasons":[{"effect":0,"why":"runs in the sandbox; no rule allows it in ask mode"}],"scope":[{"decision":"allow","subject":"command","patterns":["sed -i s/before/after/ note.txt"],"except":[],"message":null,"host":false,"ordinary_files_only":false,"origin":""}],"project":"/srv/dev/project","seal":"2633e1ce3a6c94fca1b7a810ed46943669a379234d6ba990acc2c9f688a13c50","state":"allowed","message":null,"stop":false,"created_at":"2026-12-25T21:24:49.71268706Z","expires_at":"2026-12-25T21:34:49.71268706Z"}');
CREATE TABLE rule_uses (id TEXT PRIMARY KEY, uses INTEGER NOT NULL);
CREATE TABLE rules (id TEXT PRIMARY KEY, body TEXT NOT NULL);
INSERT INTO "rules" VALUES('7dbv3e','{"id":"7dbv3e","spec":{"decision":"allow","subject":"command","patterns":["sed -i s/before/after/ note.txt"],"except":[],"message":null,"host":false,"ordinary_files_only":false,"origin":""},"project":"/srv/dev/project","lifetime":"always","session":"a2jn1b4r3w","turn":"17790-1798233889699157","created_at":"2026-12-25T21:24:50.737398976Z"}');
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
INSERT INTO "sessions" VALUES('a2jn1b4r3w','uid 0','exec','work',0,0,1798233889,'{"id":"a2jn1b4r3w","owner":"uid 0","agent":"exec","name":"work","workspace":"/srv/dev/project","project":"/srv/dev/project","started_in":"/srv/dev/project","home":"/srv/dev","mode":"ask","provenance":{"external":false,"secret":false},"options":{"mode":"ask","workspace":null,"add_dirs":[],"wait":null,"unattended":false,"rules":[]},"launch":null,"turn":null,"fleeting":false,"ended":false,"created_at":"2026-12-25T21:24:49.706841834Z"}');
CREATE TABLE trust (project BLOB PRIMARY KEY, digest TEXT NOT NULL);
CREATE INDEX sessions_listed ON sessions (at) WHERE NOT (ended AND fleeting);
CREATE INDEX jobs_open ON jobs (state) WHERE state IN ('running', 'cancelling');
COMMIT;
PRAGMA user_version = 1;
