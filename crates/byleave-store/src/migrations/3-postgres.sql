ALTER TABLE activity_texts ADD COLUMN terms TEXT[];
CREATE INDEX activity_texts_by_term ON activity_texts USING gin (terms)
