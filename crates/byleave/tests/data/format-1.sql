CREATE TABLE counters (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
CREATE TABLE brokers (id TEXT PRIMARY KEY, expires BIGINT NOT NULL);
CREATE TABLE launches (id TEXT PRIMARY KEY, broker TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE sessions (
    number SERIAL PRIMARY KEY, session TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, agent TEXT NOT NULL,
    name TEXT NOT NULL, open BIGINT NOT NULL, fleeting BIGINT NOT NULL, at BIGINT NOT NULL, body TEXT NOT NULL,
    UNIQUE (name, owner, agent)
);
CREATE INDEX sessions_listed ON sessions (at) WHERE open = 1 OR fleeting = 0;
CREATE INDEX sessions_open ON sessions (number) WHERE open = 1;
CREATE INDEX sessions_owned ON sessions (owner, number);
CREATE TABLE shares (member TEXT NOT NULL, session TEXT NOT NULL, PRIMARY KEY (member, session));
CREATE TABLE requests (
    number SERIAL PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, session TEXT NOT NULL, turn TEXT,
    call TEXT NOT NULL, broker TEXT, open BIGINT NOT NULL, pushed BIGINT NOT NULL DEFAULT 0, expires BIGINT NOT NULL,
    at BIGINT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX requests_open ON requests (number) WHERE open = 1;
CREATE INDEX requests_by_call ON requests (session, call) WHERE open = 1;
CREATE INDEX requests_by_deadline ON requests (expires) WHERE open = 1;
CREATE INDEX requests_owned ON requests (owner, open, number);
CREATE INDEX requests_by_session ON requests (session, number);
CREATE TABLE asks (request TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE grants (
    ticket TEXT PRIMARY KEY, session TEXT NOT NULL, turn TEXT, call TEXT NOT NULL, broker TEXT, request TEXT,
    job TEXT, state TEXT NOT NULL, expires BIGINT NOT NULL, body TEXT
);
CREATE INDEX grants_by_call ON grants (session, call) WHERE state = 'unspent';
CREATE INDEX grants_by_request ON grants (request) WHERE request IS NOT NULL;
CREATE INDEX grants_by_job ON grants (job) WHERE job IS NOT NULL AND state = 'unspent';
CREATE TABLE jobs (
    number SERIAL PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, session TEXT NOT NULL,
    open BIGINT NOT NULL, state TEXT NOT NULL, token BIGINT NOT NULL, expires BIGINT, pool TEXT,
    at BIGINT NOT NULL, body TEXT NOT NULL
);
CREATE INDEX jobs_open ON jobs (number) WHERE open = 1;
CREATE INDEX jobs_by_deadline ON jobs (expires) WHERE expires IS NOT NULL;
CREATE INDEX jobs_owned ON jobs (owner, number);
CREATE INDEX jobs_by_session ON jobs (session, number);
CREATE TABLE submissions (owner TEXT NOT NULL, name TEXT NOT NULL, job TEXT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (owner, name));
CREATE TABLE output (job TEXT NOT NULL, ending BIGINT NOT NULL, at BIGINT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (job, ending));
CREATE INDEX output_by_age ON output (at);
CREATE TABLE rules (number SERIAL PRIMARY KEY, id TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, session TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE rule_uses (id TEXT PRIMARY KEY, uses BIGINT NOT NULL);
CREATE TABLE trust (owner TEXT NOT NULL, project TEXT NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (owner, project));
CREATE TABLE history (number SERIAL PRIMARY KEY, owner TEXT NOT NULL, session TEXT, at BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX history_owned ON history (owner, number);
CREATE INDEX history_by_session ON history (session, number);
CREATE TABLE events (number SERIAL PRIMARY KEY, owner TEXT NOT NULL, session TEXT NOT NULL, body TEXT NOT NULL);
CREATE TABLE users (name TEXT PRIMARY KEY, body TEXT NOT NULL);
CREATE TABLE tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, member TEXT NOT NULL, body TEXT NOT NULL);
INSERT INTO counters VALUES('events',5);
INSERT INTO counters VALUES('leases',0);
INSERT INTO counters VALUES('rules',1);
INSERT INTO events VALUES(1,'uid 0','8tq4tqh8fx','{"topic":"session","id":"8tq4tqh8fx","session":"8tq4tqh8fx","state":"ask"}');
INSERT INTO events VALUES(2,'uid 0','8tq4tqh8fx','{"topic":"request","id":"rsznb2","session":"8tq4tqh8fx","state":"waiting"}');
INSERT INTO events VALUES(3,'uid 0','8tq4tqh8fx','{"topic":"rule","id":"jxqmja","session":"8tq4tqh8fx","state":"saved"}');
INSERT INTO events VALUES(4,'uid 0','8tq4tqh8fx','{"topic":"request","id":"rsznb2","session":"8tq4tqh8fx","state":"allowed"}');
INSERT INTO events VALUES(5,'uid 0','8tq4tqh8fx','{"topic":"session","id":"8tq4tqh8fx","session":"8tq4tqh8fx","state":"ask"}');
INSERT INTO grants VALUES('ee731hpz129a7xnwk0tdscjazw','8tq4tqh8fx','4-1798270893877920','4-1798270893877920','local','rsznb2',NULL,'void',1798271494928,NULL);
INSERT INTO history VALUES(1,'uid 0','8tq4tqh8fx',1798270893914,'{"at":"2026-12-26T07:41:33.914531327Z","event":"decision","session":"8tq4tqh8fx","outcome":"ask","by":"ask mode","summary":"sed -i s/before/after/ note.txt","request":"rsznb2","job":null,"basis":{"mode":"ask","provenance":{"external":false,"secret":false},"workspace":"/srv/dev/project","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}]}}');
INSERT INTO history VALUES(2,'uid 0','8tq4tqh8fx',1798270894928,'{"at":"2026-12-26T07:41:34.928088654Z","event":"rule","session":"8tq4tqh8fx","outcome":"saved for always","by":"uid 0","summary":"command sed -i s/before/after/ note.txt","request":null,"job":null,"basis":null}');
INSERT INTO history VALUES(3,'uid 0','8tq4tqh8fx',1798270894928,'{"at":"2026-12-26T07:41:34.928704621Z","event":"answer","session":"8tq4tqh8fx","outcome":"allowed","by":"uid 0","summary":"sed -i s/before/after/ note.txt","request":"rsznb2","job":null,"basis":null}');
INSERT INTO history VALUES(4,'uid 0',NULL,1798270896032,'{"at":"2026-12-26T07:41:36.03218556Z","event":"user","session":null,"outcome":"added","by":"uid 0","summary":"ann as approver","request":null,"job":null,"basis":null}');
INSERT INTO history VALUES(5,'uid 0',NULL,1798270896039,'{"at":"2026-12-26T07:41:36.039606024Z","event":"user","session":null,"outcome":"token added","by":"uid 0","summary":"kmh82dt2 for ann as approver","request":null,"job":null,"basis":null}');
INSERT INTO history VALUES(6,'uid 0','8tq4tqh8fx',1798270896086,'{"at":"2026-12-26T07:41:36.086080187Z","event":"user","session":"8tq4tqh8fx","outcome":"given","by":"uid 0","summary":"ann","request":null,"job":null,"basis":null}');
INSERT INTO requests VALUES(1,'rsznb2','uid 0','8tq4tqh8fx','4-1798270893877920','4-1798270893877920','local',0,0,1798271493914,1798270893914,'{"id":"rsznb2","session":"8tq4tqh8fx","launch":null,"turn":"4-1798270893877920","call":"4-1798270893877920","job":null,"agent":"exec","title":"Run shell command","summary":"sed -i s/before/after/ note.txt","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}],"confinement":"sandbox","reasons":[{"effect":0,"why":"runs in the sandbox; no rule allows it in ask mode"}],"scope":[{"decision":"allow","subject":"command","patterns":["sed -i s/before/after/ note.txt"],"except":[],"message":null,"host":false,"ordinary_files_only":false,"origin":""}],"project":"/srv/dev/project","seal":"2cd0ffb6a8db0247c0b6568009969ba64f54591abb82699faa6b9f2f166f5646","state":"allowed","answered_by":"uid 0","message":null,"stop":false,"created_at":"2026-12-26T07:41:33.914718235Z","expires_at":"2026-12-26T07:51:33.914718235Z"}');
INSERT INTO rules VALUES(1,'jxqmja','uid 0','8tq4tqh8fx','{"id":"jxqmja","spec":{"decision":"allow","subject":"command","patterns":["sed -i s/before/after/ note.txt"],"except":[],"message":null,"host":false,"ordinary_files_only":false,"origin":""},"owner":"uid 0","project":"/srv/dev/project","lifetime":"always","session":"8tq4tqh8fx","turn":"4-1798270893877920","created_at":"2026-12-26T07:41:34.928088654Z"}');
INSERT INTO sessions VALUES(1,'8tq4tqh8fx','uid 0','exec','work',1,0,1798270893890,'{"id":"8tq4tqh8fx","owner":"uid 0","agent":"exec","name":"work","workspace":"/srv/dev/project","project":"/srv/dev/project","started_in":"/srv/dev/project","home":"/srv/dev","mode":"ask","provenance":{"external":false,"secret":false},"options":{"mode":"ask","workspace":null,"add_dirs":[],"wait":null,"unattended":false,"rules":[]},"launch":null,"turn":null,"fleeting":false,"remote":false,"broker":"local","admin":null,"stopped":[],"ended":false,"created_at":"2026-12-26T07:41:33.890717363Z"}');
INSERT INTO shares VALUES('ann','8tq4tqh8fx');
INSERT INTO tokens VALUES('kmh82dt2','d0403b3ee92b9c66a31fcb4a91108f9189ad25ed41550c5092af3ece30e2e81b','ann','{"id":"kmh82dt2","user":"ann","role":"approver","created_at":"2026-12-26T07:41:36.039476201Z"}');
INSERT INTO users VALUES('ann','{"name":"ann","role":"approver","push":null}');
