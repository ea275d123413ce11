-- The action, where the entry's summary does not say it all.
ALTER TABLE history ADD COLUMN content TEXT;
-- Null until the entry has been added to its activity.
ALTER TABLE history ADD COLUMN activity BIGINT;
CREATE INDEX history_by_activity ON history (activity, number);

-- These three tables are made from the history alone. The link is what the activity's next entry is known by.
CREATE TABLE activities (number SERIAL PRIMARY KEY, link TEXT, body TEXT NOT NULL);
CREATE INDEX activities_by_link ON activities (link, number) WHERE link IS NOT NULL;
-- Apart from the bodies, so that a search reads little.
CREATE TABLE activity_texts (
    number SERIAL PRIMARY KEY, owner TEXT NOT NULL, session TEXT, at BIGINT NOT NULL, lower_case TEXT NOT NULL
);
CREATE INDEX activity_texts_by_time ON activity_texts (at);
-- The digest is of an owner, a project and a host.
CREATE TABLE known_hosts (digest TEXT PRIMARY KEY, activity BIGINT NOT NULL);

-- Rises in the order in which requests are settled.
ALTER TABLE requests ADD COLUMN settled BIGINT;
UPDATE requests SET settled = number WHERE open = 0;
CREATE INDEX requests_settled ON requests (settled) WHERE open = 0;
CREATE INDEX requests_settled_for_owner ON requests (owner, settled) WHERE open = 0;
