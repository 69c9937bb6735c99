ALTER TABLE runs ADD COLUMN served_model VARCHAR; -- as the server names it; NULL when not recorded

-- Version 1 stored a key that was passed among the extra arguments for an attached server.
UPDATE experiments SET spec_json = regexp_replace(
    spec_json,
    '("extra_args":\[(?:"[^"]*",)*?"--api(?:[-_]k?e?y?)?(?:=|","))(?:[^"\\]|\\.)*(?:","[^"-](?:[^"\\]|\\.)*)*',
    '\1[hidden]'
);
UPDATE experiments SET spec_json = regexp_replace(
    spec_json,
    '("extra_args":\[(?:"[^"]*",)*?"--hf[-_]t[a-z]*(?:=|","))(?:[^"\\]|\\.)*',
    '\1[hidden]'
);
