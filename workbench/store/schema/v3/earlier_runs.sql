UPDATE runs SET replay_only = true WHERE origin = 'measured' AND verdict IS NOT NULL;

UPDATE outputs SET answered = regexp_matches(text, '</think>\s*\S')
WHERE contains(text, '<think>') OR contains(text, '</think>');
