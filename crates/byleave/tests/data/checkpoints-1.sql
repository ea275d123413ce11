BEGIN TRANSACTION;
CREATE TABLE changes (
    turn TEXT NOT NULL,
    path BLOB NOT NULL,
    before TEXT,
    after TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (turn, path)
) WITHOUT ROWID
;
INSERT INTO "changes" VALUES('18314ff9',X'6E6F74652E747874','9160d4be34c8695bd172a76c7c7966587ea5a4d991ad22c87b2b91af54aa9ebb','7b9a72466d3960eb2aacccfc848939453490db0678bd4725def3f789b891c919','{"path":"note.txt","before":{"file":{"digest":"9160d4be34c8695bd172a76c7c7966587ea5a4d991ad22c87b2b91af54aa9ebb","mode":420}},"after":{"file":{"digest":"7b9a72466d3960eb2aacccfc848939453490db0678bd4725def3f789b891c919","mode":420}},"shared":false}');
CREATE TABLE files (
    workspace BLOB NOT NULL,
    path BLOB NOT NULL,
    digest TEXT,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
) WITHOUT ROWID;
INSERT INTO "files" VALUES(CAST('/srv/dev/project' AS BLOB),X'6E6F74652E747874','7b9a72466d3960eb2aacccfc848939453490db0678bd4725def3f789b891c919','["note.txt","",{"file":{"digest":"7b9a72466d3960eb2aacccfc848939453490db0678bd4725def3f789b891c919","mode":420}}]');
CREATE TABLE objects (digest TEXT PRIMARY KEY, content BLOB NOT NULL);
INSERT INTO "objects" VALUES('9160d4be34c8695bd172a76c7c7966587ea5a4d991ad22c87b2b91af54aa9ebb',X'6265666F72650A');
INSERT INTO "objects" VALUES('7b9a72466d3960eb2aacccfc848939453490db0678bd4725def3f789b891c919',X'61667465720A');
CREATE TABLE turns (id TEXT PRIMARY KEY, workspace BLOB NOT NULL, body TEXT NOT NULL);
INSERT INTO "turns" VALUES('18314ff9',CAST('/srv/dev/project' AS BLOB),'{"id":"18314ff9","session":"a2jn1b4r3w","name":"17790-1798233889699157","summary":"sed -i s/before/after/ note.txt","at":"2026-12-25T21:24:50.73955283Z"}');
COMMIT;
PRAGMA user_version = 1;
