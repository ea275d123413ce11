-- Where a file's content is not kept, these columns hold its stamp, which unlike a digest has a space in it.
CREATE INDEX changes_by_stamp_before ON changes (before) WHERE instr(before, ' ');
CREATE INDEX changes_by_stamp_after ON changes (after) WHERE instr(after, ' ')
