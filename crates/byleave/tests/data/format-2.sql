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
INSERT INTO asks VALUES('40t26f','{"asking":{"session":"nfy1zhkaqa","turn":"ajjpdg686j","call":"ajjpdg686j","mode":"sandbox","key":null,"wait":3600,"unattended":false,"of_job":true},"terms":{"owner":"uid 0","session":"nfy1zhkaqa","turn":"ajjpdg686j","workspace":"/srv/dev/project","mode":"sandbox","provenance":{"external":false,"secret":false},"action":{"tool":"submit","input":"{\"job\":\"ajjpdg686j\",\"language\":\"python\",\"source_sha256\":\"cc42155088fca5730758db72b2a5bca33112a941dfaa2d43098ec422ce4ea213\",\"capabilities\":{\"workspace\":\"read\",\"hosts\":[\"example.com\"]}}","intent":null,"cwd":"/srv/dev/project","effects":[{"kind":"submit"},{"kind":"read","path":"/srv/dev/project","place":"workspace"},{"kind":"connect","domain":"example.com","port":443}],"run":{"program":{"source":{"language":"python","source":"print(1)\n"}},"profile":{"read":["/srv/dev/project"],"write":[],"granted_read":[],"granted_write":[],"scratch":null,"env":[],"guarded":{"secrets":{"paths":[],"except":[]},"protected":{"paths":[],"except":[]}}},"limits":{"seconds":86400,"output_mib":16,"processes":8192,"memory_mib":null,"checkpoints_mib":1024}},"targets":[],"exhibits":[]}},"broker":null,"job":"ajjpdg686j"}');
INSERT INTO counters VALUES('events',16);
INSERT INTO counters VALUES('leases',2);
INSERT INTO counters VALUES('rules',1);
INSERT INTO events VALUES(1,'uid 0','97gzh5j87n','{"topic":"session","id":"97gzh5j87n","session":"97gzh5j87n","state":"ask"}');
INSERT INTO events VALUES(2,'uid 0','97gzh5j87n','{"topic":"request","id":"cdrb10","session":"97gzh5j87n","state":"waiting"}');
INSERT INTO events VALUES(3,'uid 0','97gzh5j87n','{"topic":"rule","id":"p69pzn","session":"97gzh5j87n","state":"saved"}');
INSERT INTO events VALUES(4,'uid 0','97gzh5j87n','{"topic":"request","id":"cdrb10","session":"97gzh5j87n","state":"allowed"}');
INSERT INTO events VALUES(5,'uid 0','97gzh5j87n','{"topic":"job","id":"gyczmhr90a","session":"97gzh5j87n","state":"running"}');
INSERT INTO events VALUES(6,'uid 0','97gzh5j87n','{"topic":"job","id":"gyczmhr90a","session":"97gzh5j87n","state":"succeeded"}');
INSERT INTO events VALUES(7,'uid 0','nfy1zhkaqa','{"topic":"session","id":"nfy1zhkaqa","session":"nfy1zhkaqa","state":"sandbox"}');
INSERT INTO events VALUES(8,'uid 0','nfy1zhkaqa','{"topic":"request","id":"yw0jy5","session":"nfy1zhkaqa","state":"waiting"}');
INSERT INTO events VALUES(9,'uid 0','nfy1zhkaqa','{"topic":"job","id":"418xjcqh6v","session":"nfy1zhkaqa","state":"queued"}');
INSERT INTO events VALUES(10,'uid 0','nfy1zhkaqa','{"topic":"request","id":"yw0jy5","session":"nfy1zhkaqa","state":"allowed"}');
INSERT INTO events VALUES(11,'uid 0','nfy1zhkaqa','{"topic":"job","id":"418xjcqh6v","session":"nfy1zhkaqa","state":"running"}');
INSERT INTO events VALUES(12,'uid 0','nfy1zhkaqa','{"topic":"output","id":"418xjcqh6v","session":"nfy1zhkaqa","state":"running"}');
INSERT INTO events VALUES(13,'uid 0','nfy1zhkaqa','{"topic":"job","id":"418xjcqh6v","session":"nfy1zhkaqa","state":"succeeded"}');
INSERT INTO events VALUES(14,'uid 0','nfy1zhkaqa','{"topic":"request","id":"40t26f","session":"nfy1zhkaqa","state":"waiting"}');
INSERT INTO events VALUES(15,'uid 0','nfy1zhkaqa','{"topic":"job","id":"ajjpdg686j","session":"nfy1zhkaqa","state":"queued"}');
INSERT INTO events VALUES(16,'uid 0','97gzh5j87n','{"topic":"session","id":"97gzh5j87n","session":"97gzh5j87n","state":"ask"}');
INSERT INTO grants VALUES('50v0xx2eqjmftkjemb0sjet1sh','nfy1zhkaqa',NULL,'418xjcqh6v',NULL,'yw0jy5','418xjcqh6v','spent',1798357411983,NULL);
INSERT INTO history VALUES(1,'uid 0','97gzh5j87n',1798271009833,'{"at":"2026-12-26T07:43:29.833077744Z","event":"decision","session":"97gzh5j87n","outcome":"ask","by":"ask mode","summary":"sed -i s/before/after/ note.txt","request":"cdrb10","job":null,"basis":{"mode":"ask","provenance":{"external":false,"secret":false},"workspace":"/srv/dev/project","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}]}}');
INSERT INTO history VALUES(2,'uid 0','97gzh5j87n',1798271010869,'{"at":"2026-12-26T07:43:30.869835643Z","event":"rule","session":"97gzh5j87n","outcome":"saved for always","by":"uid 0","summary":"command sed -i s/before/after/ note.txt","request":null,"job":null,"basis":null}');
INSERT INTO history VALUES(3,'uid 0','97gzh5j87n',1798271010870,'{"at":"2026-12-26T07:43:30.870356368Z","event":"answer","session":"97gzh5j87n","outcome":"allowed","by":"uid 0","summary":"sed -i s/before/after/ note.txt","request":"cdrb10","job":null,"basis":null}');
INSERT INTO history VALUES(4,'uid 0','97gzh5j87n',1798271010887,'{"at":"2026-12-26T07:43:30.887816455Z","event":"claim","session":"97gzh5j87n","outcome":"claimed","by":"uid 0","summary":"sed -i s/before/after/ note.txt","request":"cdrb10","job":"gyczmhr90a","basis":null}');
INSERT INTO history VALUES(5,'uid 0','97gzh5j87n',1798271010895,'{"at":"2026-12-26T07:43:30.895786583Z","event":"exit","session":"97gzh5j87n","outcome":"succeeded","by":"the command","summary":"sed -i s/before/after/ note.txt","request":null,"job":"gyczmhr90a","basis":null}');
INSERT INTO history VALUES(6,'uid 0','nfy1zhkaqa',1798271010929,'{"at":"2026-12-26T07:43:30.929129656Z","event":"decision","session":"nfy1zhkaqa","outcome":"ask","by":"sandbox mode","summary":"echo stored\n","request":"yw0jy5","job":null,"basis":{"mode":"sandbox","provenance":{"external":false,"secret":false},"workspace":"/srv/dev/project","effects":[{"kind":"submit"},{"kind":"command","words":[{"text":"echo","kind":"literal"},{"text":"stored","kind":"literal"}],"host":false,"needs_rule":false,"fed":false}]}}');
INSERT INTO history VALUES(7,'uid 0','nfy1zhkaqa',1798271011983,'{"at":"2026-12-26T07:43:31.983846615Z","event":"answer","session":"nfy1zhkaqa","outcome":"allowed","by":"uid 0","summary":"echo stored\n","request":"yw0jy5","job":"418xjcqh6v","basis":null}');
INSERT INTO history VALUES(8,'uid 0','nfy1zhkaqa',1798271011992,'{"at":"2026-12-26T07:43:31.992265566Z","event":"claim","session":"nfy1zhkaqa","outcome":"claimed","by":"uid 0","summary":"echo stored\n","request":"yw0jy5","job":"418xjcqh6v","basis":null}');
INSERT INTO history VALUES(9,'uid 0','nfy1zhkaqa',1798271012003,'{"at":"2026-12-26T07:43:32.003358546Z","event":"exit","session":"nfy1zhkaqa","outcome":"succeeded","by":"the command","summary":"echo stored\n","request":null,"job":"418xjcqh6v","basis":null}');
INSERT INTO history VALUES(10,'uid 0','nfy1zhkaqa',1798271012011,'{"at":"2026-12-26T07:43:32.011691609Z","event":"decision","session":"nfy1zhkaqa","outcome":"ask","by":"sandbox mode","summary":"print(1)\n","request":"40t26f","job":null,"basis":{"mode":"sandbox","provenance":{"external":false,"secret":false},"workspace":"/srv/dev/project","effects":[{"kind":"submit"},{"kind":"read","path":"/srv/dev/project","place":"workspace"},{"kind":"connect","domain":"example.com","port":443}]}}');
INSERT INTO history VALUES(11,'uid 0',NULL,1798271012021,'{"at":"2026-12-26T07:43:32.021859057Z","event":"user","session":null,"outcome":"added","by":"uid 0","summary":"ann as approver","request":null,"job":null,"basis":null}');
INSERT INTO history VALUES(12,'uid 0',NULL,1798271012028,'{"at":"2026-12-26T07:43:32.028791696Z","event":"user","session":null,"outcome":"token added","by":"uid 0","summary":"d3d3dnk2 for ann as approver","request":null,"job":null,"basis":null}');
INSERT INTO history VALUES(13,'uid 0','97gzh5j87n',1798271012059,'{"at":"2026-12-26T07:43:32.059034444Z","event":"user","session":"97gzh5j87n","outcome":"given","by":"uid 0","summary":"ann","request":null,"job":null,"basis":null}');
INSERT INTO jobs VALUES(1,'gyczmhr90a','uid 0','97gzh5j87n',0,'succeeded',0,NULL,NULL,1798271010887,'{"id":"gyczmhr90a","session":"97gzh5j87n","turn":"30175-1798271009812962","call":"30175-1798271009812962","request":"cdrb10","summary":"sed -i s/before/after/ note.txt","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}],"confinement":"sandbox","writes":true,"widened":false,"submitted":false,"service":false,"ports":[],"lease":null,"state":"succeeded","status":0,"reason":null,"created_at":"2026-12-26T07:43:30.887950235Z","started_at":"2026-12-26T07:43:30.888082702Z","ended_at":"2026-12-26T07:43:30.895570151Z"}');
INSERT INTO jobs VALUES(2,'418xjcqh6v','uid 0','nfy1zhkaqa',0,'succeeded',0,NULL,'local',1798271010928,'{"id":"418xjcqh6v","session":"nfy1zhkaqa","turn":"418xjcqh6v","call":"418xjcqh6v","request":"yw0jy5","summary":"echo stored\n","effects":[{"kind":"submit"},{"kind":"command","words":[{"text":"echo","kind":"literal"},{"text":"stored","kind":"literal"}],"host":false,"needs_rule":false,"fed":false}],"confinement":"sandbox","writes":false,"widened":false,"submitted":true,"service":false,"ports":[],"lease":null,"state":"succeeded","status":0,"reason":null,"created_at":"2026-12-26T07:43:30.928961225Z","started_at":"2026-12-26T07:43:31.992426265Z","ended_at":"2026-12-26T07:43:32.003194682Z"}');
INSERT INTO jobs VALUES(3,'ajjpdg686j','uid 0','nfy1zhkaqa',1,'queued',0,NULL,'local',1798271012011,'{"id":"ajjpdg686j","session":"nfy1zhkaqa","turn":"ajjpdg686j","call":"ajjpdg686j","request":"40t26f","summary":"print(1)\n","effects":[{"kind":"submit"},{"kind":"read","path":"/srv/dev/project","place":"workspace"},{"kind":"connect","domain":"example.com","port":443}],"confinement":"sandbox","writes":false,"widened":false,"submitted":true,"service":false,"ports":[],"lease":null,"state":"queued","status":null,"reason":null,"created_at":"2026-12-26T07:43:32.011560825Z","started_at":null,"ended_at":null}');
INSERT INTO output VALUES('418xjcqh6v',7,1798271012001,'"stored\n"');
INSERT INTO requests VALUES(1,'cdrb10','uid 0','97gzh5j87n','30175-1798271009812962','30175-1798271009812962','local',0,0,1798271609833,1798271009833,'{"id":"cdrb10","session":"97gzh5j87n","launch":null,"turn":"30175-1798271009812962","call":"30175-1798271009812962","job":null,"agent":"exec","title":"Run shell command","summary":"sed -i s/before/after/ note.txt","effects":[{"kind":"command","words":[{"text":"sed","kind":"literal"},{"text":"-i","kind":"literal"},{"text":"s/before/after/","kind":"literal"},{"text":"note.txt","kind":"literal"}],"host":false,"needs_rule":true,"fed":false},{"kind":"read","path":"/srv/dev/project/note.txt","place":"workspace"}],"confinement":"sandbox","reasons":[{"effect":0,"why":"runs in the sandbox; no rule allows it in ask mode"}],"scope":[{"decision":"allow","subject":"command","patterns":["sed -i s/before/after/ note.txt"],"except":[],"message":null,"host":false,"ordinary_files_only":false,"origin":""}],"project":"/srv/dev/project","seal":"ba6d17d066e5d72972feac8fcc7b3be1214b684eeac78d36bd5c94144eec2438","state":"allowed","answered_by":"uid 0","message":null,"stop":false,"created_at":"2026-12-26T07:43:29.833212034Z","expires_at":"2026-12-26T07:53:29.833212034Z"}');
INSERT INTO requests VALUES(2,'yw0jy5','uid 0','nfy1zhkaqa',NULL,'418xjcqh6v',NULL,0,0,1798274610929,1798271010929,'{"id":"yw0jy5","session":"nfy1zhkaqa","launch":null,"turn":"418xjcqh6v","call":"418xjcqh6v","job":"418xjcqh6v","agent":"submit","title":"Run submitted shell code","summary":"echo stored\n","effects":[{"kind":"submit"},{"kind":"command","words":[{"text":"echo","kind":"literal"},{"text":"stored","kind":"literal"}],"host":false,"needs_rule":false,"fed":false}],"confinement":"sandbox","reasons":[{"effect":0,"why":"submitted code runs once it is approved"}],"scope":[],"project":"/srv/dev/project","seal":"6cbd94c756973a3b9a7eba447510104876e3819fc9a35c72a557f9043d56269d","state":"allowed","answered_by":"uid 0","message":null,"stop":false,"created_at":"2026-12-26T07:43:30.929174332Z","expires_at":"2026-12-26T08:43:30.929174332Z"}');
INSERT INTO requests VALUES(3,'40t26f','uid 0','nfy1zhkaqa',NULL,'ajjpdg686j',NULL,1,0,1798274612011,1798271012011,'{"id":"40t26f","session":"nfy1zhkaqa","launch":null,"turn":"ajjpdg686j","call":"ajjpdg686j","job":"ajjpdg686j","agent":"submit","title":"Run submitted python code","summary":"print(1)\n","effects":[{"kind":"submit"},{"kind":"read","path":"/srv/dev/project","place":"workspace"},{"kind":"connect","domain":"example.com","port":443}],"confinement":"sandbox","reasons":[{"effect":0,"why":"submitted code runs once it is approved"},{"effect":2,"why":"uses the network"}],"scope":[],"project":"/srv/dev/project","seal":"d8a8494e1689d6264e342d6161dc3aad060a587545af46152901f92215c849b0","state":"waiting","answered_by":null,"message":null,"stop":false,"created_at":"2026-12-26T07:43:32.011721844Z","expires_at":"2026-12-26T08:43:32.011721844Z"}');
INSERT INTO rules VALUES(1,'p69pzn','uid 0','97gzh5j87n','{"id":"p69pzn","spec":{"decision":"allow","subject":"command","patterns":["sed -i s/before/after/ note.txt"],"except":[],"message":null,"host":false,"ordinary_files_only":false,"origin":""},"owner":"uid 0","project":"/srv/dev/project","lifetime":"always","session":"97gzh5j87n","turn":"30175-1798271009812962","created_at":"2026-12-26T07:43:30.869835643Z"}');
INSERT INTO sessions VALUES(1,'97gzh5j87n','uid 0','exec','work',1,0,1798271009825,'{"id":"97gzh5j87n","owner":"uid 0","agent":"exec","name":"work","workspace":"/srv/dev/project","project":"/srv/dev/project","started_in":"/srv/dev/project","home":"/srv/dev","mode":"ask","provenance":{"external":false,"secret":false},"options":{"mode":"ask","workspace":null,"add_dirs":[],"wait":null,"unattended":false,"rules":[]},"launch":null,"turn":null,"fleeting":false,"remote":false,"broker":"local","admin":null,"stopped":[],"epoch":1,"ended":false,"created_at":"2026-12-26T07:43:29.82523053Z"}');
INSERT INTO sessions VALUES(2,'nfy1zhkaqa','uid 0','submit','submit-43bdcbc5',1,0,1798271010926,'{"id":"nfy1zhkaqa","owner":"uid 0","agent":"submit","name":"submit-43bdcbc5","workspace":"/srv/dev/project","project":"/srv/dev/project","started_in":"/srv/dev/project","home":"/srv/dev","mode":"sandbox","provenance":{"external":false,"secret":false},"options":{"mode":null,"workspace":null,"add_dirs":[],"wait":null,"unattended":false,"rules":[]},"launch":null,"turn":null,"fleeting":false,"remote":false,"broker":"local","admin":null,"stopped":[],"epoch":1,"ended":false,"created_at":"2026-12-26T07:43:30.926757555Z"}');
INSERT INTO shares VALUES('ann','97gzh5j87n');
INSERT INTO submissions VALUES('uid 0','k','418xjcqh6v','["418xjcqh6v","ce1f505015a30e83345490e460f61cf6c4cbb4c3ed07294a1f654869c22f9101"]');
INSERT INTO tokens VALUES('d3d3dnk2','38c64e8596d843f2506a2a595dca4af4428d1f3e94ad4e3d2e8eb366d2cf2617','ann','{"id":"d3d3dnk2","user":"ann","role":"approver","created_at":"2026-12-26T07:43:32.028658568Z"}');
INSERT INTO users VALUES('ann','{"name":"ann","role":"approver","push":null}');
