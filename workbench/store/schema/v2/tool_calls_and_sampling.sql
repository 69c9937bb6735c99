ALTER TABLE prompts ADD COLUMN sample INTEGER; -- which sample of its prompt, from 0; NULL for greedy text

ALTER TABLE outputs ADD COLUMN kl_estimated BOOLEAN; -- the run's kl_method is 'estimate': its mean KL is the mean logprob loss
ALTER TABLE outputs ADD COLUMN call_fault VARCHAR; -- why its tool calls are wrong, such as cut or wrong_argument; NULL if they are not
ALTER TABLE outputs ADD COLUMN call_tool VARCHAR; -- the tool that the fault is in
ALTER TABLE outputs ADD COLUMN call_argument VARCHAR; -- the argument that the fault is in
ALTER TABLE outputs ADD COLUMN call_expected VARCHAR; -- what was expected there
ALTER TABLE outputs ADD COLUMN call_written VARCHAR; -- what the model wrote there
