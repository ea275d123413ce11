CREATE VIRTUAL TABLE activity_terms USING fts5 (terms, content = '', contentless_delete = 1, detail = none, tokenize = ascii);
CREATE TRIGGER activity_terms_go AFTER DELETE ON activity_texts BEGIN
    DELETE FROM activity_terms WHERE rowid = old.number;
END
