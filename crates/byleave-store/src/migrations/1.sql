-- Each body is the record as JSON. The other columns are what queries and guards need. Times are Unix milliseconds.
-- Each engine puts its own type for a rising number in the place of the key's.
CREATE TABLE counters (name TEXT PRIMARY KEY, value BIGINT NOT NULL);
INSERT INTO counters VALUES ('events', 0), ('leases', 0), ('rules', 0);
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

-- In requests and grants, the turn is null for what outlives it, and the broker for what is durable.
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
-- The complete action, kept only while its request waits.
CREATE TABLE asks (request TEXT PRIMARY KEY, body TEXT NOT NULL);

-- The body goes when the grant is spent or void.
CREATE TABLE grants (
    ticket TEXT PRIMARY KEY, session TEXT NOT NULL, turn TEXT, call TEXT NOT NULL, broker TEXT, request TEXT,
    job TEXT, state TEXT NOT NULL, expires BIGINT NOT NULL, body TEXT
);
CREATE INDEX grants_by_call ON grants (session, call) WHERE state = 'unspent';
CREATE INDEX grants_by_request ON grants (request) WHERE request IS NOT NULL;
CREATE INDEX grants_by_job ON grants (job) WHERE job IS NOT NULL AND state = 'unspent';

-- The token and the deadline are the lease's.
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
-- Each piece is known by the offset of its end.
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
CREATE TABLE tokens (id TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE, member TEXT NOT NULL, body TEXT NOT NULL)
