-- An entry's place in its chain. Those of earlier formats have none.
ALTER TABLE history ADD COLUMN chain TEXT;
ALTER TABLE history ADD COLUMN position BIGINT;
ALTER TABLE history ADD COLUMN link TEXT;
CREATE INDEX history_by_chain ON history (chain, position) WHERE chain IS NOT NULL;
-- With how many entries and bytes its owner has stored under it. The body is null until it has a first entry.
CREATE TABLE chains (name TEXT PRIMARY KEY, owner TEXT NOT NULL, entries BIGINT NOT NULL, bytes BIGINT NOT NULL, body TEXT);
CREATE INDEX chains_owned ON chains (owner);
INSERT INTO chains (name, owner, entries, bytes) SELECT owner, owner, count(*), 0 FROM history GROUP BY owner;

-- Numbers are handed out before their transactions commit, so a follower would miss some. This one is given when the
-- entry is indexed, which one broker does at a time. An entry that was indexed in an earlier format goes by its number.
ALTER TABLE history ADD COLUMN exported BIGINT;
CREATE INDEX history_for_export ON history ((coalesce(exported, number))) WHERE activity IS NOT NULL;
INSERT INTO counters SELECT 'exported', coalesce(max(number), 0) FROM history;

-- What each row counts towards its owner's quota.
ALTER TABLE history ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE sessions ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE requests ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE jobs ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE grants ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE grants ADD COLUMN owner TEXT NOT NULL DEFAULT '';
ALTER TABLE output ADD COLUMN size BIGINT NOT NULL DEFAULT 0;
ALTER TABLE output ADD COLUMN owner TEXT NOT NULL DEFAULT '';

-- The group whose members see a request, and its events, because it needs a second person.
ALTER TABLE requests ADD COLUMN second_person TEXT;
CREATE INDEX requests_for_group ON requests (second_person, open, number) WHERE second_person IS NOT NULL;
ALTER TABLE events ADD COLUMN second_person TEXT;
CREATE TABLE members (member TEXT NOT NULL, name TEXT NOT NULL, PRIMARY KEY (member, name));
CREATE INDEX members_of_group ON members (name);
ALTER TABLE tokens ADD COLUMN expires BIGINT;

-- The digest is of the machine's token.
CREATE TABLE machines (number SERIAL PRIMARY KEY, id TEXT NOT NULL UNIQUE, digest TEXT NOT NULL UNIQUE, owner TEXT NOT NULL, body TEXT NOT NULL);
CREATE INDEX machines_owned ON machines (owner, number);
-- Set on a copy of a machine's request, which has no session here.
ALTER TABLE requests ADD COLUMN machine TEXT;
CREATE INDEX requests_of_machine ON requests (machine) WHERE open = 1 AND machine IS NOT NULL;
-- The first answer to such a copy, until the machine has said how its request ended.
CREATE TABLE answers (request TEXT PRIMARY KEY, machine TEXT NOT NULL, taken BIGINT NOT NULL, body TEXT NOT NULL);
CREATE INDEX answers_for_machine ON answers (machine);
CREATE TABLE struck_texts (session TEXT NOT NULL, digest TEXT NOT NULL, at BIGINT NOT NULL, body TEXT NOT NULL, PRIMARY KEY (session, digest));
CREATE TABLE policies (version BIGINT PRIMARY KEY, body TEXT NOT NULL)
